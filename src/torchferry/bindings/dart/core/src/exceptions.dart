/// A model could not be loaded or run.
sealed class ModelException implements Exception {
  String get message;
}

/// An argument has the wrong count, type, shape or value. The model stays
/// usable, and its state is unchanged.
final class InputException extends ArgumentError implements ModelException {
  InputException(String super.message);

  @override
  String get message => super.message as String;

  @override
  String toString() => 'InputException: $message';
}

/// The weights file is missing, cut short, or from another build.
final class WeightsException implements ModelException {
  WeightsException(this.message);

  @override
  final String message;

  @override
  String toString() => 'WeightsException: $message';
}

/// The system refused memory, a thread or a back end.
final class ResourceException implements ModelException {
  ResourceException(this.message);

  @override
  final String message;

  @override
  String toString() => 'ResourceException: $message';
}

/// The back end is missing or incompatible, or failed its self-test.
final class BackendException extends ResourceException {
  BackendException(super.message);

  @override
  String toString() => 'BackendException: $message';
}
