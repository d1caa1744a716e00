"""What a Flutter app fails to find when it runs, and what the stores reject."""

import json
import plistlib
import struct
import zipfile
from pathlib import Path

import pytest

from tests.support.binaries import (
    apk_of,
    compiled_manifest,
    findings,
    folder_of,
    framework,
    ios_library,
    ipa_of,
    library,
    only,
    verdicts,
    wheel_of,
    zip_of,
)
from torchferry.cli.app import run_command
from torchferry.formats.android_manifest import Manifest, read_manifest

ANDROID, ABI = "android-arm64", "lib/arm64-v8a"
FFI = "torch_ffi.framework/torch_ffi"
STATIC = b"!<arch>\n"


def ffi(exports="run_model"):
    return framework("torch_ffi", ios_library("torch_ffi", exports))


def test_an_ffi_framework_that_is_not_in_the_app(tmp_path):
    assert not findings(ipa_of(tmp_path, ffi()), libraries=(FFI, "/usr/lib/libz.1.dylib"))
    line = only(ipa_of(tmp_path, {}), libraries=(FFI,))
    assert f"error missing-library app.ipa: The app opens {FFI}, and" in line
    assert "DynamicLibrary.process()" in line
    line = only(ipa_of(tmp_path, ffi()), libraries=("libtorch_ffi.dylib",))
    assert f"by the name that it has: Payload/Runner.app/Frameworks/{FFI}" in line


def test_flutters_list_of_native_assets_is_followed(tmp_path):
    assets = {"package:a/a.dart": ["absolute", FFI], "package:b/b.dart": ["process"]}
    listing = json.dumps({"format-version": [1, 0, 0], "native-assets": {"ios_arm64": assets}})
    files = framework("App", ios_library("App"))
    files["Frameworks/App.framework/flutter_assets/NativeAssetsManifest.json"] = listing
    assert not findings(ipa_of(tmp_path, {**files, **ffi()}))
    assert verdicts(ipa_of(tmp_path, files)) == ["error missing-library"]


def test_names_in_compiled_dart_are_followed(tmp_path):
    strings = f'.ascii "\\272{FFI}\\230/System/Library/Frameworks/Metal.framework/Metal\\200"'
    files = framework("App", ios_library("App", text=strings))
    assert not findings(ipa_of(tmp_path, {**files, **ffi()}))
    assert f"Its Dart code names {FFI}," in only(ipa_of(tmp_path, files))
    code = library(ANDROID, "libapp.so", text='.ascii "\\236libtorch_ffi.so\\216libc.so\\200"')
    assert "Its Dart code names libtorch_ffi.so," in only(
        apk_of(tmp_path, {f"{ABI}/libapp.so": code})
    )


def test_a_framework_that_cannot_be_loaded(tmp_path):
    assert "It is a static framework" in only(ipa_of(tmp_path, framework("kit", STATIC)))
    renamed = framework("kit", ios_library("kit"), CFBundleExecutable="Kit")
    assert "no binary at Payload/Runner.app/Frameworks/kit.framework/Kit" in only(
        ipa_of(tmp_path, renamed)
    )
    bare = {"Frameworks/kit.framework/kit": ios_library("kit")}
    assert "It has no Info.plist" in only(ipa_of(tmp_path, bare))
    assert "no Payload/NAME.app" in only(zip_of(tmp_path / "b.ipa", {"Runner.app/Info.plist": ""}))


def test_a_wheel_holds_a_macs_framework_without_its_links(tmp_path):
    files = {
        "pkg/Kit.framework/Versions/5/Kit": library("macos-arm64", "sample"),
        "pkg/com.example.app/icon.txt": b"",
    }
    assert not findings(wheel_of(tmp_path, "macosx_11_0_arm64", files))


def test_symbols_that_were_stripped(tmp_path):
    assert not findings(ipa_of(tmp_path, ffi()), symbols=("run_model",))
    hidden = ios_library("torch_ffi", "run_model", flags="-unexported_symbol _run_model")
    assert b"_run_model" in hidden  # still in the symbol table, where dlsym does not look
    line = only(ipa_of(tmp_path, framework("torch_ffi", hidden)), symbols=("run_model",))
    assert "error missing-export app.ipa: Nothing for ios-arm64 exports run_model." in line
    assert "Strip Style" in line
    assert "no underscore" in only(ipa_of(tmp_path, ffi()), symbols=("_run_model",))


@pytest.mark.parametrize("target", ["ios-arm64", ANDROID])
def test_a_symbol_with_a_cpp_name(target, tmp_path):
    folder_of(tmp_path, {"liba.so": library(target, "liba.so", "_Z9run_modelv")})
    assert 'Declare it in extern "C"' in only(tmp_path, target, symbols=("run_model",))


@pytest.mark.parametrize(
    ("rule", "flags", "text"),
    [
        ("error page-alignment", "-z max-page-size=4096", ""),
        ("error text-relocations", "-z notext", ".text\n.p2align 3\nhere: .quad here"),
        ("error writable-code", "", '.section .both,"awx"\nnop'),
        ("warning executable-stack", "-z execstack", ""),
        ("error minimum-os", "--pack-dyn-relocs=relr", "here: .quad here"),
        ("error minimum-os", "", '.section .tbss,"awT",%nobits\n.zero 8'),
    ],
)
def test_what_android_refuses(rule, flags, text, tmp_path):
    files = {f"{ABI}/liba.so": library(ANDROID, "liba.so", flags=flags, text=text)}
    assert verdicts(apk_of(tmp_path, files)) == [rule]


def test_32_bit_android_has_small_pages(tmp_path):
    small = library("android-armv7", "liba.so", flags="-z max-page-size=4096")
    assert not findings(apk_of(tmp_path, {"lib/armeabi-v7a/liba.so": small}))


def test_what_androids_linker_needs(tmp_path):
    text = '.text\nadrp x0, :gottprel:n\n.section .tbss,"awT",%nobits\nn: .zero 8'
    files = {f"{ABI}/liba.so": library(ANDROID, "liba.so", text=text)}
    assert "initial-exec" in only(apk_of(tmp_path, files, minimum_api=29))
    image = bytearray(library(ANDROID, "liba.so", "first second"))
    struct.pack_into("<H", image, 60, 0)
    line = only(apk_of(tmp_path, {f"{ABI}/liba.so": bytes(image)}), symbols=("first", "second"))
    assert "no section headers" in line


def test_how_a_library_lies_in_an_apk(tmp_path):
    name, content = f"{ABI}/liba.so", library(ANDROID, "liba.so")
    assert "named lib*.so" in only(apk_of(tmp_path, {f"{ABI}/liba.so.1": content}))
    assert "where it is compressed" in only(apk_of(tmp_path, {name: content}, extracts=False))
    for boundary in (4096, 16384):
        entry = zipfile.ZipInfo(name)
        entry.extra = bytes(boundary - 30 - len(name))
        files = {entry: content, "AndroidManifest.xml": compiled_manifest(extracts=False)}
        found = verdicts(zip_of(tmp_path / "a.apk", files))
        assert found == ["error apk-layout"] * (boundary < 16384)


def test_a_manifest_is_read_as_aapt_compiles_it_and_as_text():
    compiled = Path(__file__).with_name("manifest.bin").read_bytes()
    text = b'<uses-sdk android:minSdkVersion="23"/><application android:extractNativeLibs="false"/>'
    assert read_manifest(compiled) == read_manifest(text) == Manifest(23, extracts_libraries=False)


def test_loose_libraries(tmp_path):
    files = {"Frameworks/libkit.dylib": ios_library("kit"), "numpy/libmath.a": STATIC}
    files["Frameworks/libswiftCore.dylib"] = ios_library("kit")
    found = findings(ipa_of(tmp_path, files))
    assert [(f.severity, f.rule, Path(f.file).name) for f in found] == [
        ("error", "loose-library", "libkit.dylib"),
        ("error", "loose-library", "libmath.a"),
    ]
    assert verdicts(wheel_of(tmp_path, "ios_13_0_arm64_iphoneos", files)) == [
        "warning loose-library"
    ]


def privacy(category, reasons=("C617.1",)):
    entry = {
        "NSPrivacyAccessedAPIType": f"NSPrivacyAccessedAPICategory{category}",
        "NSPrivacyAccessedAPITypeReasons": reasons,
    }
    return plistlib.dumps({"NSPrivacyAccessedAPITypes": [entry]})


def test_required_reason_apis(tmp_path):
    system = library("ios-arm64", "/usr/lib/libSystem.B.dylib", "fstat")
    kit = ios_library("kit", imports="fstat", needs=(system,))
    own, apps = "Frameworks/kit.framework/PrivacyInfo.xcprivacy", "PrivacyInfo.xcprivacy"

    def verdict(files):
        return verdicts(ipa_of(tmp_path, {**framework("kit", kit), **files}))

    line = only(ipa_of(tmp_path, framework("kit", kit)))
    assert "It uses fstat" in line
    assert f"Declare NSPrivacyAccessedAPICategoryFileTimestamp in Payload/Runner.app/{own}" in line
    assert verdict({own: privacy("FileTimestamp")}) == []
    assert verdict({own.replace("/Priv", "/kit.bundle/Priv"): privacy("FileTimestamp")}) == []
    assert verdict({own: privacy("DiskSpace")}) == ["error privacy-manifest"]
    assert verdict({own: privacy("FileTimestamp", ())}) == ["error privacy-manifest"]
    assert verdict({apps: privacy("FileTimestamp")}) == ["warning privacy-manifest"]
    files = {"pkg/a.abi3.so": kit}
    assert verdicts(wheel_of(tmp_path, "ios_13_0_arm64_iphoneos", files)) == [
        "warning privacy-manifest"
    ]
    files["pkg/a.xcprivacy"] = privacy("FileTimestamp")
    assert not findings(wheel_of(tmp_path, "ios_13_0_arm64_iphoneos", files))


@pytest.mark.parametrize(
    ("target", "flags", "expected"),
    [
        ("macos-arm64", "-no_adhoc_codesign", ["error code-signature"]),
        ("macos-x86_64", "-no_adhoc_codesign", []),
        ("macos-arm64", "-no_uuid", ["error load-commands"]),
        ("macos-arm64", "-no_uuid -platform_version macos 11.0 11.0", ["warning load-commands"]),
        ("ios-arm64", "-no_encryption", ["warning encryption-info"]),
    ],
)
def test_what_dyld_refuses(target, flags, expected, tmp_path):
    assert verdicts(folder_of(tmp_path, {"a": library(target, "a", flags=flags)})) == expected


@pytest.mark.parametrize(("sdk", "severity"), [("15.0", "warning"), ("26.0", "error")])
def test_a_search_path_that_is_named_twice(sdk, severity, tmp_path):
    flags = f"-rpath /one -rpath /two -platform_version macos 11.0 {sdk}"
    twice = library("macos-x86_64", "a", flags=flags).replace(b"/two", b"/one")
    assert verdicts(folder_of(tmp_path, {"a": twice})) == [f"{severity} load-commands"]


def test_a_signed_app_has_no_unsigned_part(tmp_path):
    signed = framework("kit", ios_library("kit", flags="-adhoc_codesign"))
    assert "error code-signature Payload/Runner.app/Runner" in only(ipa_of(tmp_path, signed))


def test_a_library_that_was_edited_after_signing(tmp_path):
    edited = library("macos-arm64", "sample").replace(b"sample", b"simple")
    assert "signature does not match" in only(folder_of(tmp_path, {"a.dylib": edited}))


def test_a_library_must_lie_where_an_app_looks_for_it(tmp_path):
    apk = apk_of(tmp_path, {"assets/liba.so": library(ANDROID, "liba.so")})
    assert "lies at assets/liba.so, where the loader" in only(apk, ANDROID, libraries=("liba.so",))
    astray = framework("torch_ffi", ios_library("torch_ffi", "run_model"), "assets/")
    assert verdicts(ipa_of(tmp_path, astray), libraries=(FFI,)) == ["error missing-library"]
    assert not findings(ipa_of(tmp_path, astray), libraries=(f"@executable_path/assets/{FFI}",))


def test_names_are_taken_as_they_are_typed(tmp_path):
    app = str(ipa_of(tmp_path, ffi("load run")))
    assert run_command(["doctor", app, "--symbol", "load, run", "--library", f"./{FFI}"]) == 0
    assert run_command(["doctor", app, "--symbol", "load,free"]) == 1


def test_a_package_that_has_lost_all_its_code_is_not_clean(tmp_path):
    apk = apk_of(tmp_path, {})
    assert not findings(apk)
    assert "error no-native-code app.apk" in only(apk, libraries=("liba.so",))
    assert "lacks run_model" in only(apk, symbols=("run_model",))
    kit = folder_of(tmp_path / "kit.framework", {"Info.plist": plistlib.dumps({})})
    assert verdicts(kit) == ["error no-native-code"]
    folder_of(kit, {"kit": STATIC})
    assert not findings(kit)
    assert verdicts(kit, "ios-arm64", symbols=("run_model",)) == ["warning missing-export"]
