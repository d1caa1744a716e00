// The C interface of torchferry.h. Dart lays these structures out for each
// processor, so no size or offset is written down here.

import 'dart:ffi';

import 'cancelling.dart';
import 'exceptions.dart';
import 'memory.dart';
import 'name.dart';

const maxThreads = 256;
const weightsFromPath = 1;
const sessionOnCpu = 2;

final class TfError extends Struct {
  @Array(1024)
  external Array<Uint8> message;
}

final class TfInput extends Struct {
  external Pointer<Uint8> data;
  @Int32()
  external int dtype;
  @Int32()
  external int rank;
  external Pointer<Int64> shape;
  external Pointer<Int64> strides;
}

final class TfOutput extends Struct {
  external Pointer<Uint8> data;
  @Uint64()
  external int bytes;
  @Int32()
  external int dtype;
  @Int32()
  external int rank;
  @Array(16)
  external Array<Int64> shape;
}

final class TfWeights extends Struct {
  @Uint32()
  external int size;
  @Int32()
  external int kind;
  external Text path;
  external Pointer<Void> memory;
  @Int64()
  external int descriptor;
  @Uint64()
  external int offset;
  @Uint64()
  external int length;
}

final class TfSessionOptions extends Struct {
  @Uint32()
  external int size;
  @Int32()
  external int threads;
  @Uint32()
  external int flags;
}

/// A `tf_model` or a `tf_session`.
typedef TfHandle = Pointer<Void>;
typedef _Error = Pointer<TfError>;
typedef _Inputs = Pointer<TfInput>;
typedef _Outputs = Pointer<TfOutput>;
typedef _Options = Pointer<TfSessionOptions>;
typedef _Opened = Pointer<TfHandle>;

typedef _ModelOpen<I> = I Function(Pointer<TfWeights>, _Opened, _Error);
typedef _SessionOpen<I> = I Function(TfHandle, _Options, _Opened, _Error);
typedef _Measure<I> = I Function(Text, _Inputs, I, _Outputs, I, _Error);
typedef _Run<I> = I Function(TfHandle, Text, _Inputs, I, _Outputs, I, _Error);
typedef _UseBackend<I> = I Function(TfHandle, Text, Text, _Error);
typedef _Backend = Text Function(TfHandle, _Error);

final class TfApi extends Struct {
  @Uint32()
  external int version;
  @Uint32()
  external int size;
  external Pointer<NativeFunction<Text Function()>> describe;
  external Pointer<NativeFunction<_ModelOpen<Int32>>> modelOpen;
  external Pointer<NativeFinalizerFunction> modelClose;
  external Pointer<NativeFunction<_SessionOpen<Int32>>> sessionOpen;
  external Pointer<NativeFinalizerFunction> sessionClose;
  external Pointer<NativeFunction<Void Function(TfHandle)>> sessionReset;
  external Pointer<NativeFunction<Text Function(TfHandle)>> sessionIsa;
  external Pointer<NativeFunction<_Measure<Int32>>> measure;
  external Pointer<NativeFunction<_Run<Int32>>> run;
  external Pointer<Void> sessionObserve;
  external Pointer<Void> sessionCancelWhen;
  external Pointer<NativeFunction<Void Function(TfHandle)>> sessionCancel;
  external Pointer<NativeFunction<Double Function(TfHandle)>> sessionProgress;
  external Pointer<NativeFunction<_UseBackend<Int32>>> sessionUseBackend;
  external Pointer<NativeFunction<_Backend>> sessionBackend;
  external Pointer<Void> sessionRunners;
  external Pointer<Void> runSlice;
  external Pointer<NativeFinalizerFunction> sessionAbandon;
}

// The build hook gives the library this file's address as its asset id.
@Native<Pointer<TfApi> Function()>(symbol: '${name}_api')
external Pointer<TfApi> _entry();

final TfApi api = _entry().ref;

final describe = api.describe.asFunction<Text Function()>();
final modelOpen = api.modelOpen.asFunction<_ModelOpen<int>>();
final modelClose = api.modelClose.asFunction<void Function(TfHandle)>();
final sessionOpen = api.sessionOpen.asFunction<_SessionOpen<int>>();
final sessionClose = api.sessionClose.asFunction<void Function(TfHandle)>();
final sessionReset = api.sessionReset.asFunction<void Function(TfHandle)>();
final sessionIsa = api.sessionIsa.asFunction<Text Function(TfHandle)>();
final measure = api.measure.asFunction<_Measure<int>>();
final run = api.run.asFunction<_Run<int>>();
final sessionCancel = api.sessionCancel.asFunction<void Function(TfHandle)>();
final sessionProgress = api.sessionProgress
    .asFunction<double Function(TfHandle)>();
final sessionUseBackend = api.sessionUseBackend.asFunction<_UseBackend<int>>();
final sessionBackend = api.sessionBackend.asFunction<_Backend>();

/// Throws what a `tf_status` other than `TF_OK` stands for.
void check(int status, Pointer<TfError> error) {
  if (status == 0) return;
  final message = readText(error.cast());
  throw switch (status) {
    1 || 2 => InputException(message),
    3 => WeightsException(message),
    5 => const CancelledException(),
    6 => BackendException(message),
    _ => ResourceException(message),
  };
}
