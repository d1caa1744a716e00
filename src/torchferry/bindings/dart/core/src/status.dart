import 'dart:ffi';

import 'abi.dart';
import 'cancelling.dart';
import 'exceptions.dart';
import 'memory.dart';

/// Throws what a `tf_status` other than `TF_OK` stands for.
void check(int status, Pointer<TfError> error) {
  if (status == tfOk) return;
  final message = readText(error.cast());
  throw switch (status) {
    tfBadArgument || tfBadValue => InputException(message),
    tfBadWeights => WeightsException(message),
    tfCancelled => const CancelledException(),
    tfNoBackend => BackendException(message),
    _ => ResourceException(message),
  };
}
