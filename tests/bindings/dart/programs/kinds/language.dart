import 'package:talker/talker.dart';

Future<Object> whole(Generation<Object> answer) async => {
  'events': await answer.toList(),
  'text': answer.text,
  'ids': answer.ids,
  'reason': answer.finishReason?.name,
  'counts': [answer.promptTokens, answer.reusedTokens],
  'seed': answer.seed,
};

Map<String, Object? Function()> scenarios(Map<String, dynamic> given) {
  final model = Model.load(threads: 1);
  final String prompt = given['prompt'];
  final String awkward = given['awkward'];
  const chat = [Message.system('Hé'), Message.user('a</s>')];
  Generation<String> long() =>
      model.generate(prompt, maxTokens: null, stopAtEos: false);
  return {
    'greedy': () => whole(model.generate(prompt, maxTokens: 20)),
    'defaults': () => whole(model.generate(prompt, temperature: 1, seed: 3)),
    'sampled': () => whole(
      model.generate(
        prompt,
        maxTokens: 30,
        temperature: 1.5,
        topK: 40,
        topP: 0.8,
        repetitionPenalty: 1.3,
        seed: 7,
      ),
    ),
    'stopped': () =>
        whole(model.generate(prompt, stop: ['never', given['stop']])),
    'full context': () => whole(long()),
    'end of text': () =>
        whole(model.generate(prompt, temperature: 5, seed: given['eos seed'])),
    'own generator': () =>
        whole((model..seed(9)).generate(prompt, maxTokens: 8, temperature: 1)),
    'chat': () => whole(
      model.chat(
        chat,
        maxTokens: 5,
        temperature: 0.9,
        topK: 30,
        topP: 0.9,
        repetitionPenalty: 1.2,
        seed: 1,
      ),
    ),
    'ids': () {
      final ids = [5, 6, 7];
      final answer = model.generateIds(
        ids,
        temperature: 2,
        topK: 9,
        topP: 0.7,
        repetitionPenalty: 2,
        seed: 2,
        stopAtEos: false,
      );
      ids.clear();
      return whole(answer);
    },
    'no tokens': () => whole(model.generate(prompt, maxTokens: 0)),
    'tokenizer': () async {
      final running = long().drain<void>();
      final ids = model.encode(awkward);
      final plain = model.encode(
        awkward,
        addSpecialTokens: false,
        splitSpecialTokens: true,
      );
      await running;
      return [
        ids,
        plain,
        model.decode(plain),
        model.decode(ids, skipSpecialTokens: true),
        model.encodeChat(chat),
        model.encodeChat(chat, addGenerationPrompt: false),
      ];
    },
    'two at once': () async {
      final texts = await Future.wait([
        long().join(),
        model.generate('b').join(),
        long().join(),
      ]);
      return [texts[0], texts[2]];
    },
    'leaving the loop': () async {
      final answer = long();
      await for (final _ in answer) {
        break;
      }
      model.reset(); // which is refused while the model is busy
      return [answer.finishReason?.name, answer.ids.length < 10];
    },
    'cancel closes the stream': () async {
      final answer = long();
      final text = answer.join();
      answer.cancel();
      return [await text, answer.finishReason?.name, model.isBusy];
    },
    'cancelling stops the model': () async {
      // The cache shows how far the model got.
      final all = [
        ...model.encode(prompt),
        ...await model
            .generateIds(model.encode(prompt), stopAtEos: false)
            .toList(),
      ];
      // On a busy machine the model can finish before this isolate cancels.
      var least = all.length;
      for (var attempt = 0; attempt < 8; attempt++) {
        model.reset();
        await long().listen(null).cancel();
        final next = model.generateIds(all, maxTokens: 0);
        await next.drain<void>();
        if (next.reusedTokens! < least) least = next.reusedTokens!;
      }
      return least;
    },
    'closed while generating': () {
      final other = Model.load();
      final text = other.generate(prompt, maxTokens: 20).join();
      other.close();
      return text;
    },
    'lone surrogate': () => model.generate('a😀\uD83D').join(),
    'lone surrogate in a chat': () =>
        model.chat([chat[0], const Message.user('\uDE00')]).join(),
    'lone surrogate in a stop': () =>
        model.generate('a', stop: ['\uD800a']).join(),
    'lone surrogate to encode': () => model.encode('\uDFFF'),
    'empty prompt': () => model.generate('').join(),
    'long prompt': () => model.generateIds(List.filled(65, 1)).toList(),
    'bad id': () => model.decode([-1]),
    'bad option': () => model.generate('a', topP: 2).join(),
    'after close': () => (Model.load()..close()).generate('a').join(),
    'encode after close': () => (Model.load()..close()).encode('a'),
  };
}
