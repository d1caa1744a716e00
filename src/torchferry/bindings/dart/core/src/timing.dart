import 'abi.dart';
import 'backend.dart';
import 'call.dart';
import 'memory.dart';

/// How long a method takes on this device.
final class Timing {
  Timing._(this.firstMs, List<double> sorted, this.isa, this.backend)
    : medianMs = sorted[sorted.length ~/ 2],
      leastMs = sorted.first,
      calls = sorted.length;

  final double medianMs;
  final double leastMs;

  /// A new session's first call, which also brings memory in. The other
  /// figures leave it out.
  final double firstMs;
  final int calls;

  /// The instruction set in use, such as `neon`.
  final String isa;

  /// The back end in use after the last call.
  final String backend;

  @override
  String toString() =>
      '${medianMs.toStringAsFixed(3)} ms (median of $calls calls; '
      'least ${leastMs.toStringAsFixed(3)}, '
      'first ${firstMs.toStringAsFixed(3)}; $isa'
      '${backend == 'cpu' ? '' : ', $backend'})';
}

/// Work for a session: repeating [call] for [duration], and twice at least.
Timing Function(TfHandle) timer(Call call, Duration duration) => (session) {
  final times = <double>[];
  final clock = Stopwatch()..start();
  while (times.length < 2 || clock.elapsed < duration) {
    final start = clock.elapsedTicks;
    call.run(session);
    times.add(1000 * (clock.elapsedTicks - start) / clock.frequency);
  }
  final isa = readText(sessionIsa(session));
  final backend = backendOf(session).name;
  return Timing._(times.first, times.sublist(1)..sort(), isa, backend);
};
