// Dart and Flutter run this once for each target of a build, to ask for its
// library. It reads and writes the JSON of package:hooks itself, so that this
// package has no dependencies.

import 'dart:convert';
import 'dart:io';

typedef Json = Map<String, dynamic>;

const codeAsset = 'code_assets/code';
const oldestAndroidApi = 24;

void main(List<String> arguments) {
  final input = jsonDecode(configFile(arguments).readAsStringSync()) as Json;
  final package = input['package_name'] as String;
  final config = input['config'] as Json;
  // A build for the web, or one that only collects data, asks for no code.
  final library = (config['build_asset_types'] as List).contains(codeAsset)
      ? findLibrary(
          package,
          Directory(input['package_root'] as String).uri.resolve('native/'),
          (config['extensions'] as Json)['code_assets'] as Json,
        )
      : null;
  final output = {
    'timestamp': DateTime.now().toIso8601String(),
    'status': 'success',
    // So that a model that is compiled again reaches the app.
    'dependencies': [?library],
    'assets': [
      if (library != null)
        {
          'type': codeAsset,
          'encoding': {
            'id': 'package:$package/src/abi.dart',
            'link_mode': {'type': 'dynamic_loading_bundle'},
            'file': library,
          },
        },
    ],
  };
  File(input['out_file'] as String).writeAsStringSync(jsonEncode(output));
}

File configFile(List<String> arguments) {
  for (final (index, argument) in arguments.indexed) {
    if (argument.startsWith('--config=')) {
      return File(argument.substring('--config='.length));
    }
    if (argument == '--config' && index + 1 < arguments.length) {
      return File(arguments[index + 1]);
    }
  }
  fail('This build hook needs --config=FILE; Dart and Flutter run it.');
}

String findLibrary(String package, Uri folder, Json code) {
  final os = code['target_os'] as String;
  final target = targetName(code);
  if (target == null) {
    fail(
      '$package has no library for $os on ${code['target_architecture']}, '
      'and torchferry does not build one.',
    );
  }
  if (code['link_mode_preference'] == 'static') {
    fail('$package has only dynamic libraries, and this build wants static.');
  }
  // The versions given for iOS and macOS are constants of Flutter's and not the
  // app's own, so they are not checked.
  if (code case {'android': {'target_ndk_api': int api}}) {
    if (api < oldestAndroidApi) {
      fail(
        '$package needs Android API $oldestAndroidApi, and this app allows '
        '$api. Raise minSdk in android/app/build.gradle.kts.',
      );
    }
  }

  File library(String target) {
    final name = switch (target.split('-').first) {
      'ios' || 'macos' => 'lib${package}_torchferry.dylib',
      'windows' => '${package}_torchferry.dll',
      _ => 'lib${package}_torchferry.so',
    };
    return File.fromUri(folder.resolve('$target/$name'));
  }

  if (library(target).existsSync()) return library(target).path;
  final present = targets.values.where((name) => library(name).existsSync());
  final otherwise = os == 'android'
      ? ' Or give `flutter build` a --target-platform without that processor.'
      : '';
  fail(
    '$package has no library for $target; it has '
    '${present.isEmpty ? 'none' : present.join(', ')}. Build the package '
    'again, adding `--target $target` to `torchferry build --as flutter`.'
    '$otherwise',
  );
}

/// torchferry's names, by the system (on iOS, the SDK) and the processor.
const targets = {
  ('iphoneos', 'arm64'): 'ios-arm64',
  ('iphonesimulator', 'arm64'): 'ios-sim-arm64',
  ('iphonesimulator', 'x64'): 'ios-sim-x86_64',
  ('android', 'arm64'): 'android-arm64',
  ('android', 'x64'): 'android-x86_64',
  ('android', 'arm'): 'android-armv7',
  ('macos', 'arm64'): 'macos-arm64',
  ('macos', 'x64'): 'macos-x86_64',
  ('linux', 'x64'): 'linux-x86_64',
  ('linux', 'arm64'): 'linux-arm64',
  ('windows', 'x64'): 'windows-x86_64',
  ('windows', 'arm64'): 'windows-arm64',
};

String? targetName(Json code) {
  final os = code['target_os'];
  final system = os == 'ios' ? (code['ios'] as Json)['target_sdk'] : os;
  return targets[(system, code['target_architecture'])];
}

Never fail(String message) {
  stderr.writeln(message);
  exit(1);
}
