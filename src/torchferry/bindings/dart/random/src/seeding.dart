import 'model.dart';
import 'procedures.dart';

/// For a model that draws random numbers.
extension Seeding on Model {
  /// Restarts them from [seed], which is 0 or more.
  ///
  /// Until then, the seed comes from the system's entropy.
  void seed(int seed) => runHere('seed', randomSeed(seed: seed));

  /// The seed that repeats them.
  int get initialSeed => runHere('initialSeed', randomInitialSeed());
}
