import 'dart:io';

import 'abi.dart' show TfHandle;
import 'exceptions.dart';
import 'files.dart';
import 'model.dart';
import 'procedures.dart';
import 'tensor.dart';

/// [Model.run] predicts with the weights as trained so far, and [Model.reset]
/// undoes all training.
extension Training on Model {
  /// Takes one step on this isolate, and gives the loss from before it.
  ///
  /// [batch] holds the inputs and then the targets. A bad label, or a loss or
  /// gradient that is not finite, is an [InputException] and changes nothing.
  double step(List<Tensor> batch) =>
      runHere('step', request('step', batch)).single.doubles.single;

  /// [step] on another isolate. The batch is copied before this returns.
  Future<double> stepAsync(List<Tensor> batch) async =>
      (await runAside(request('step', batch))).single.doubles.single;

  /// Since compiling. A checkpoint keeps the count.
  int get stepsTaken =>
      runHere('stepsTaken', request('steps_taken', [])).single.ints.single;

  /// For every parameter group, from the next step on.
  void setLearningRate(double rate) =>
      setLearningRates(List.filled(_groups, rate));

  /// One for each of the optimiser's parameter groups.
  void setLearningRates(List<double> rates) {
    if (rates.length != _groups) {
      throw InputException(
        'rates: expected $_groups, one for each group, got ${rates.length}',
      );
    }
    final tensor = Tensor.float64(rates, [if (_groups > 1) _groups]);
    runHere('setLearningRate', request('set_learning_rate', [tensor]));
  }

  /// Writes all that training has changed to a safetensors file, once earlier
  /// calls are done. [path] holds either its old contents or all the new ones.
  Future<void> save(String path) async =>
      session.queue(_saver(absolutePath(path)));

  /// Resumes exactly from what [save] wrote, once earlier calls are done.
  ///
  /// A damaged or foreign file is an [InputException] and changes nothing.
  Future<void> restore(String path) async =>
      session.queue(_restorer(absolutePath(path)));

  int get _groups => signature['training']['groups'] as int;
}

void Function(TfHandle) _saver(String path) =>
    (session) => writeAtomically(path, stateSave().run(session));

void Function(TfHandle) _restorer(String path) => (session) {
  try {
    stateRestore(checkpoint: File(path).readAsBytesSync()).run(session);
  } on InputException catch (error) {
    throw InputException('$path: ${error.message}');
  }
};
