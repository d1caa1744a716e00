import 'dart:typed_data';

import 'arguments.dart';
import 'call.dart';
import 'exceptions.dart';
import 'generation.dart';
import 'model.dart';
import 'name.dart';
import 'tensor.dart';

/// Who wrote a [Message]. The order is that of the library's numbers.
enum Role { system, user, assistant }

/// One turn of a chat. A special token's spelling in it stays text.
final class Message {
  const Message(this.role, this.content);
  const Message.system(this.content) : role = Role.system;
  const Message.user(this.content) : role = Role.user;
  const Message.assistant(this.content) : role = Role.assistant;

  final Role role;
  final String content;

  @override
  String toString() => '${role.name}: $content';
}

/// Generating with a language model.
///
/// A `temperature` of 0 takes the likeliest token. Above 0, tokens are drawn,
/// with `topK`, `topP` and `repetitionPenalty` as in transformers; without a
/// `seed`, each generation draws its own. The answer ends before the first of
/// the `stop` texts. With a null `maxTokens`, only the context limits it.
///
/// The defaults are those of the checkpoint's generation_config.json. If that
/// has no limit, `maxTokens` is 64 for a text, 32 for ids and null for a chat.
extension Language on Model {
  /// How many tokens fit, prompt and answer together.
  int get contextLength => signature['llm']['context'] as int;

  /// Continues [text], in which a special token's spelling is that token.
  Generation<String> generate(
    String text, {
    int? maxTokens = _unstated,
    double? temperature,
    int? topK,
    double? topP,
    double? repetitionPenalty,
    int? seed,
    bool stopAtEos = true,
    Iterable<String>? stop,
  }) => textGeneration(
    this,
    'llm.start_text',
    () => [
      ..._text(text, true, true),
      ..._options(
        _limit(maxTokens, 64),
        temperature,
        topK,
        topP,
        repetitionPenalty,
        seed,
        stopAtEos,
        stop,
      ),
    ],
  );

  /// The assistant's reply. Give the whole conversation each time: the model
  /// reads only what is new.
  Generation<String> chat(
    List<Message> messages, {
    int? maxTokens = _unstated,
    double? temperature,
    int? topK,
    double? topP,
    double? repetitionPenalty,
    int? seed,
    bool stopAtEos = true,
    Iterable<String>? stop,
  }) => textGeneration(
    this,
    'llm.start_chat',
    () => [
      ..._chat(messages, true),
      ..._options(
        _limit(maxTokens, null),
        temperature,
        topK,
        topP,
        repetitionPenalty,
        seed,
        stopAtEos,
        stop,
      ),
    ],
  );

  /// The ids that follow [ids]. Only [stop] needs a tokenizer.
  Generation<int> generateIds(
    List<int> ids, {
    int? maxTokens = _unstated,
    double? temperature,
    int? topK,
    double? topP,
    double? repetitionPenalty,
    int? seed,
    bool stopAtEos = true,
    Iterable<String>? stop,
  }) => idGeneration(
    this,
    () => [
      integers(ids),
      ..._options(
        _limit(maxTokens, 32),
        temperature,
        topK,
        topP,
        repetitionPenalty,
        seed,
        stopAtEos,
        stop,
      ),
    ],
  );

  /// With [splitSpecialTokens], a special token's spelling is ordinary text.
  List<int> encode(
    String text, {
    bool addSpecialTokens = true,
    bool splitSpecialTokens = false,
  }) => _runText(
    'text.encode',
    _text(text, addSpecialTokens, !splitSpecialTokens),
  ).ints.toList();

  /// The ids that [chat] starts from.
  List<int> encodeChat(
    List<Message> messages, {
    bool addGenerationPrompt = true,
  }) =>
      _runText('text.chat', _chat(messages, addGenerationPrompt)).ints.toList();

  /// A token may end inside a character, so do not decode ids one by one.
  String decode(List<int> ids, {bool skipSpecialTokens = false}) {
    _checkTokenizer();
    final inputs = [integers(ids), flag(skipSpecialTokens)];
    return decodeText(_runText('text.decode', inputs));
  }

  void _checkTokenizer() {
    if (has('text.encode')) return;
    throw InputException('$name has no tokenizer; use generateIds');
  }

  Tensor _runText(String procedure, List<Tensor> inputs) =>
      session.useAnyFree((it) => runOnce(it, entry(procedure), inputs)).single;

  List<Tensor> _text(String text, bool addSpecial, bool parseSpecial) {
    _checkTokenizer();
    final encoded = bytes(encodeText('text', text));
    return [encoded, flag(addSpecial), flag(parseSpecial)];
  }

  List<Tensor> _chat(List<Message> messages, bool addPrompt) {
    _checkTokenizer();
    return [
      integers([for (final message in messages) message.role.index]),
      ..._joined('messages', messages.map((message) => message.content)),
      flag(addPrompt),
    ];
  }

  Map<String, dynamic> get _defaults =>
      signature['llm']['defaults'] as Map<String, dynamic>;

  int? _limit(int? maxTokens, int? otherwise) => maxTokens == _unstated
      ? _defaults['max_tokens'] as int? ?? otherwise
      : maxTokens;

  List<Tensor> _options(
    int? maxTokens,
    double? temperature,
    int? topK,
    double? topP,
    double? repetitionPenalty,
    int? seed,
    bool stopAtEos,
    Iterable<String>? stop,
  ) {
    double usual(String option) => (_defaults[option] as num).toDouble();
    return [
      integer(maxTokens ?? 0x7FFFFFFFFFFFFFFF),
      real(temperature ?? usual('temperature')),
      integer(topK ?? _defaults['top_k'] as int),
      real(topP ?? usual('top_p')),
      real(repetitionPenalty ?? usual('repetition_penalty')),
      integer(seed ?? -1),
      flag(stopAtEos),
      ..._joined('stop', stop ?? (_defaults['stop'] as List).cast<String>()),
    ];
  }
}

/// For `maxTokens`, whose null means no limit.
const _unstated = -0x7FFFFFFFFFFFFFFF;

/// The texts one after another, and where each ends.
List<Tensor> _joined(String name, Iterable<String> texts) {
  final (all, ends) = (BytesBuilder(), <int>[]);
  for (final (at, text) in texts.indexed) {
    all.add(encodeText('$name[$at]', text));
    ends.add(all.length);
  }
  return [bytes(all.takeBytes()), integers(ends)];
}
