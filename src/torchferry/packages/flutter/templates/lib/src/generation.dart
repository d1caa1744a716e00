import 'dart:async';
import 'dart:collection';
import 'dart:ffi';
import 'dart:isolate';

import 'abi.dart' show TfHandle;
import 'arguments.dart';
import 'call.dart';
import 'cancelling.dart';
import 'memory.dart';
import 'method.dart';
import 'model.dart';
import 'tensor.dart';

/// Why a [Generation] ended.
enum FinishReason {
  // The first four are in the order that llm.next numbers them.

  /// An end-of-text token.
  eos,

  /// A stop sequence.
  stop,
  maxTokens,

  /// The prompt and the answer fill the context.
  context,
  cancelled,
}

typedef _Started = ({int promptTokens, int reusedTokens, int seed});
typedef _Token = ({int id, String piece});

/// A model's answer, as pieces of text or as ids. No piece is empty, splits a
/// character or shows part of a stop sequence.
///
/// It begins on another isolate when it is listened to, after the model's
/// earlier calls. Cancelling the subscription stops the model; pausing does
/// not. Every error, bad arguments included, comes as an event.
final class Generation<T> extends Stream<T> {
  Generation._(
    Model model,
    String procedure,
    List<Tensor> Function() arguments,
    this._eventOf,
  ) {
    // Taken now, since the caller may go on to change its lists.
    final inputs = _outcomeOf(arguments);
    _events.onListen = () {
      final stopped = _run(model, procedure, inputs);
      _events.onCancel = () {
        cancel();
        return stopped;
      };
    };
  }

  final T? Function(_Token) _eventOf;
  final _events = StreamController<T>();
  final _cancel = CancelToken();
  final _ids = <int>[];
  final _text = StringBuffer();
  _Started? _started;
  FinishReason? _finishReason;

  /// Tells the other isolate to stop between tokens. Null unless it is at work.
  Pointer<Int32> _isUnwanted = nullptr;

  /// All the text so far.
  String get text => _text.toString();

  /// The new ids so far, with the end-of-text token or a stop sequence's.
  List<int> get ids => UnmodifiableListView(_ids);

  /// Null until it has ended, and after an error.
  FinishReason? get finishReason => _finishReason;

  /// The prompt's length. Null until the model has taken the prompt.
  int? get promptTokens => _started?.promptTokens;

  /// How many of the prompt's tokens were in the cache already.
  int? get reusedTokens => _started?.reusedTokens;

  /// As the option `seed`, it repeats this generation. Null until the model has
  /// taken the prompt, and if none was given or needed.
  int? get seed => _started?.seed == -1 ? null : _started?.seed;

  /// Stops the model and closes the stream, as for a button beside a listener.
  void cancel() {
    _cancel.cancel();
    if (_isUnwanted != nullptr) _isUnwanted.value = 1;
  }

  @override
  StreamSubscription<T> listen(
    void Function(T event)? onData, {
    Function? onError,
    void Function()? onDone,
    bool? cancelOnError,
  }) => _events.stream.listen(
    onData,
    onError: onError,
    onDone: onDone,
    cancelOnError: cancelOnError,
  );

  Future<void> _run(
    Model model,
    String procedure,
    List<Tensor> Function() inputs,
  ) async {
    final (arena, port) = (Arena(), ReceivePort()..listen(_receive));
    try {
      final work = _worker(
        model.entry(procedure),
        model.entry('llm.next'),
        inputs(),
        port.sendPort,
        _isUnwanted = arena<Int32>(),
      );
      _finishReason = await model.session.queue(work, cancel: _cancel);
    } on CancelledException {
      _finishReason = FinishReason.cancelled;
    } catch (error, trace) {
      _events.addError(error, trace);
    } finally {
      _isUnwanted = nullptr;
      arena.release();
      port.close();
      unawaited(_events.close());
    }
  }

  void _receive(Object? message) {
    if (message is _Started) _started = message;
    if (message is! _Token || _cancel.isCancelled) return;
    _ids.add(message.id);
    _text.write(message.piece);
    if (_eventOf(message) case final event?) _events.add(event);
  }
}

Generation<String> textGeneration(
  Model model,
  String procedure,
  List<Tensor> Function() arguments,
) => Generation._(
  model,
  procedure,
  arguments,
  (token) => token.piece.isEmpty ? null : token.piece,
);

Generation<int> idGeneration(Model model, List<Tensor> Function() arguments) =>
    Generation._(model, 'llm.start_ids', arguments, (token) => token.id);

/// Calls [body] now, and gives a function that returns or throws as it did.
T Function() _outcomeOf<T>(T Function() body) {
  try {
    final result = body();
    return () => result;
  } catch (error, trace) {
    return () => Error.throwWithStackTrace(error, trace);
  }
}

FinishReason Function(TfHandle) _worker(
  Method start,
  Method next,
  List<Tensor> inputs,
  SendPort port,
  Pointer<Int32> isUnwanted,
) =>
    (session) => withArena((arena) {
      final [number, prompt, reused, seed] = runOnce(session, start, inputs);
      port.send((
        promptTokens: prompt.ints.single,
        reusedTokens: reused.ints.single,
        seed: seed.ints.single,
      ));
      final call = Call(arena, next, [number]);
      while (isUnwanted.value == 0) {
        final [id, reason, text] = call.run(session);
        // There is no id while chunks of the prompt remain.
        if (id.ints.single >= 0)
          port.send((id: id.ints.single, piece: decodeText(text)));
        if (reason.ints.single > 0)
          return FinishReason.values[reason.ints.single - 1];
      }
      return FinishReason.cancelled;
    });
