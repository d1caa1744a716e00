import 'dart:collection';

import 'tensor.dart';

/// By site, draws in the shape `[chains, draws, ...]`.
final class Prediction extends UnmodifiableMapView<String, Tensor> {
  Prediction(super.map, this.seed);

  /// Given as `seed:`, it repeats the call.
  final int seed;
}
