// Runs each kind's scenarios, and writes what they returned or threw to
// outcomes.json. Standard input holds their data.

import 'dart:convert';
import 'dart:io';

import 'language.dart' as language;
import 'pyro.dart' as pyro;
import 'shown.dart' as shown;
import 'training.dart' as training;

Future<void> main() async {
  final given = jsonDecode(await utf8.decodeStream(stdin));
  final outcomes = <String, Object?>{};
  final kinds = {
    'pyro': pyro.scenarios(given['pyro']),
    'training': training.scenarios(given['training']),
    'language': language.scenarios(given['language']),
    'shown': shown.scenarios,
  };
  for (final MapEntry(key: kind, value: scenarios) in kinds.entries) {
    for (final MapEntry(:key, :value) in scenarios.entries) {
      try {
        outcomes['$kind: $key'] = await value();
      } catch (error) {
        outcomes['$kind: $key'] = '$error';
      }
    }
  }
  File('outcomes.json').writeAsStringSync(
    jsonEncode(
      outcomes,
      toEncodable: (dynamic tensor) => {
        'dtype': (tensor.dtype as Enum).name,
        'shape': tensor.shape,
        'data': tensor.data,
      },
    ),
  );
}
