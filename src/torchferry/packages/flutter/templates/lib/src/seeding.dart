import 'arguments.dart';
import 'model.dart';

/// For a model that draws random numbers.
extension Seeding on Model {
  /// Restarts them from [seed], which is 0 or more.
  ///
  /// Until then, the seed comes from the system's entropy.
  void seed(int seed) => runHere('seed', entry('random.seed'), [integer(seed)]);

  /// The seed that repeats them.
  int get initialSeed {
    final outputs = runHere('initialSeed', entry('random.initial_seed'), []);
    return outputs.single.ints.single;
  }
}
