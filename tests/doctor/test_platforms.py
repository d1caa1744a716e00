"""Binaries for the wrong processor, system or version, and tags that say otherwise."""

import json
import plistlib

import pytest

from tests.support.binaries import (
    apk_of,
    findings,
    folder_of,
    framework,
    ios_library,
    ipa_of,
    library,
    only,
    universal,
    verdicts,
    wheel_of,
    zip_of,
)
from torchferry.cli.app import run_command
from torchferry.doctor import Options, audit
from torchferry.doctor.platforms import of_wheel_tag
from torchferry.targets import TARGETS


def plain(target):
    return library(target, "sample")


def for_ios(version):
    return ios_library("kit", flags=f"-platform_version ios {version} 18.0")


def test_an_intel_lantern_under_an_arm_r(tmp_path):
    files = {"liblantern.dylib": plain("macos-x86_64"), "libtorch.dylib": plain("macos-arm64")}
    line = only(folder_of(tmp_path, files), "macos-arm64")
    assert line.startswith("error wrong-architecture liblantern.dylib: It is built for x86_64")
    assert "Rosetta" in line
    assert not findings(tmp_path / "liblantern.dylib", "macos-x86_64")


@pytest.mark.parametrize("built", TARGETS)
def test_a_library_fits_its_own_target_and_no_other(built, tmp_path):
    libc = {"android": "libdl.so", "linux": "libc.so.6"}.get(TARGETS[built].os)
    path = tmp_path / "sample"
    path.write_bytes(library(built, "sample", needs=(library(built, libc),) if libc else ()))
    for name, target in TARGETS.items():
        is_same_system = (target.os, target.simulator) == (
            TARGETS[built].os,
            TARGETS[built].simulator,
        )
        wrong = "error wrong-architecture" if is_same_system else "error wrong-platform"
        assert verdicts(path, name) == ([] if name == built else [wrong]), name
    assert audit([path], Options()).data["targets"] == [built]


@pytest.mark.parametrize(
    ("built", "words"), [("macos-arm64", "macOS"), ("ios-sim-arm64", "the iOS simulator")]
)
def test_a_binary_of_the_right_processor_on_an_ios_device(built, words, tmp_path):
    line = only(ipa_of(tmp_path, framework("kit", plain(built))))
    assert "wrong-platform Payload/Runner.app/Frameworks/kit.framework/kit" in line
    assert f"built for {words}, not for iOS devices" in line


def test_each_part_of_a_universal_library_counts(tmp_path):
    both = universal(plain("macos-arm64"), plain("macos-x86_64"))
    assert not findings(wheel_of(tmp_path, "macosx_10_15_universal2", {"pkg/a.so": both}))
    files = {"pkg/a.so": both, "pkg/b.so": plain("macos-arm64")}
    line = only(wheel_of(tmp_path, "macosx_10_15_universal2", files))
    assert "pkg/b.so: It is built for arm64, and macos-x86_64 needs x86_64" in line


def test_a_package_may_hold_a_library_for_several_platforms(tmp_path):
    files = {
        "pkg/attach_amd64.dll": plain("windows-x86_64"),
        "pkg/attach_arm64.dll": plain("windows-arm64"),
        "pkg/mac/libattach.dylib": plain("macos-arm64"),
    }
    wheel = wheel_of(tmp_path, "any", files)
    assert not findings(wheel)
    assert not findings(wheel, "windows-x86_64", "macos-arm64")
    assert verdicts(wheel, "linux-x86_64") == ["error wrong-platform"]


def test_a_tag_that_contradicts_the_contents(tmp_path):
    wheel = wheel_of(tmp_path, "ios_13_0_arm64_iphoneos", {"pkg/a.so": plain("macos-arm64")})
    assert verdicts(wheel) == ["error wheel-tag", "error wrong-platform"]
    files = {"pkg/a.cpython-311-darwin.so": plain("macos-arm64")}
    assert "error wheel-tag" in only(wheel_of(tmp_path, "any", files))
    wheel = wheel_of(tmp_path, "macosx_11_0_arm64", files, python="cp312-cp312")
    assert "only Python 3.11 imports" in only(wheel)


def test_a_wheel_that_pip_would_not_install(tmp_path):
    wheel = wheel_of(tmp_path, "ios_13_0_arm64_iphoneos", {"pkg/a.so": plain("ios-arm64")})
    assert not findings(wheel, "ios")
    assert "does not install it for ios-sim-arm64" in only(wheel, "ios-sim-arm64")
    assert "does not install it for iOS 12" in only(wheel, minimum_os=(12,))
    assert not findings(wheel, minimum_os=(13,))
    assert not findings(wheel := wheel.rename(wheel.with_stem(f"{wheel.stem} (1)")))
    assert "error wheel-metadata" in only(wheel.rename(tmp_path / "download.whl"))


def test_a_folder_of_wheels_needs_one_for_each_target(tmp_path):
    for target in ("ios-arm64", "android-arm64"):
        wheel_of(tmp_path, TARGETS[target].wheel_tag, {"pkg/a.so": plain(target)})
    assert not findings(tmp_path)
    assert not findings(tmp_path, "ios", "android-arm64")
    assert verdicts(tmp_path, "windows") == ["error wheel-tag"]
    wheel = wheel_of(tmp_path, "win_amd64", {"pkg/a.dll": plain("windows-arm64")})
    assert f"{wheel.name}!/pkg/a.dll" in {finding.file for finding in findings(tmp_path)}


@pytest.mark.parametrize(
    ("tag", "name", "version"),
    [
        ("manylinux2014_aarch64", "linux-arm64", (2, 17)),
        ("manylinux_2_28_x86_64", "linux-x86_64", (2, 28)),
        ("musllinux_1_2_i686", "linux-musl-x86", (1, 2)),
        ("linux_armv7l", "linux-armv7", None),
        ("ios_13_0_x86_64_iphonesimulator", "ios-sim-x86_64", (13, 0)),
        ("android_24_armeabi_v7a", "android-armv7", (24,)),
        ("win32", "windows-x86", None),
    ],
)
def test_what_a_tag_means(tag, name, version):
    assert {platform.name: v for platform, v in of_wheel_tag(tag).items()} == {name: version}


def test_a_minimum_os_above_the_apps(tmp_path):
    path = folder_of(tmp_path / "loose", {"kit": for_ios("15.0")}) / "kit"
    assert not findings(path, "ios-arm64")
    assert not findings(path, "ios-arm64", minimum_os=(15,))
    assert "needs iOS 15.0, but --min-os gives iOS 12" in only(path, "ios-arm64", minimum_os=(12,))
    app = ipa_of(tmp_path, framework("kit", for_ios("15.0")))
    assert "but the app's Info.plist gives iOS 12.0" in only(app)
    app = ipa_of(tmp_path, framework("kit", for_ios("15.0"), MinimumOSVersion="13.0"))
    assert "its Info.plist gives iOS 13.0" in only(app, minimum_os=(16,))


def test_a_systems_first_version_is_above_no_minimum(tmp_path):
    files = {"pkg/a.so": plain("ios-sim-arm64")}
    assert not findings(wheel_of(tmp_path, "ios_13_0_arm64_iphonesimulator", files))


def test_a_glibc_newer_than_the_tags(tmp_path):
    libc = library("linux-x86_64", "libc.so.6", "dlopen", flags="--version-script GLIBC_2.34.map")
    files = {"pkg/a.so": library("linux-x86_64", "a.so", imports="dlopen", needs=(libc,))}
    assert not findings(wheel_of(tmp_path, "manylinux_2_34_x86_64", files))
    line = only(wheel_of(tmp_path, "manylinux_2_34_x86_64.manylinux2014_x86_64", files))
    assert "needs glibc 2.34 for dlopen@GLIBC_2.34, but the wheel's tag gives glibc 2.17" in line
    assert "error wrong-platform" in verdicts(wheel_of(tmp_path, "musllinux_1_2_x86_64", files))


def test_an_api_level_above_the_manifests(tmp_path):
    audio = library("android-arm64", "libaaudio.so")
    files = {"lib/arm64-v8a/liba.so": library("android-arm64", "liba.so", needs=(audio,))}
    assert not findings(apk_of(tmp_path, files, minimum_api=26))
    assert "API level 26 for libaaudio.so, but the manifest gives" in only(apk_of(tmp_path, files))


def test_android_packages_go_by_their_abi_folders(tmp_path):
    arm, intel = plain("android-arm64"), plain("android-x86_64")
    files = {"lib/arm64-v8a/liba.so": arm, "lib/x86_64/liba.so": intel}
    assert not findings(apk_of(tmp_path, files), "android")
    assert "error missing-slice lib:" in only(apk_of(tmp_path, files), "android-armv7")
    line = only(apk_of(tmp_path, {**files, "lib/x86_64/libb.so": intel}))
    assert "Other ABIs have libb.so, and android-arm64 does not" in line
    aar = zip_of(tmp_path / "a.aar", {"jni/arm64-v8a/liba.so": intel, "jni/x86_64/liba.so": intel})
    assert "error wrong-architecture jni/arm64-v8a/liba.so" in only(aar)


def test_an_xcframework_goes_by_its_slices(tmp_path):
    entry = {"SupportedPlatform": "ios", "SupportedArchitectures": ["arm64"]}
    listing = plistlib.dumps({"AvailableLibraries": [{**entry, "LibraryIdentifier": "ios-arm64"}]})
    files = {"Info.plist": listing, **framework("kit", plain("ios-arm64"), "ios-arm64/")}
    folder = folder_of(tmp_path / "kit.xcframework", files)
    assert not findings(folder)
    assert "code for ios-arm64, but none for ios-sim-arm64" in only(folder, "ios-sim-arm64")
    folder_of(folder, framework("kit", plain("ios-sim-arm64"), "ios-arm64/"))
    assert verdicts(folder) == ["error wrong-platform"]


@pytest.mark.parametrize(
    ("intel", "arm", "is_chosen"),
    [
        ("lib/liblantern.dylib", "libs/lantern.so", False),
        ("pkg/a/_core.so", "pkg/b/_core.so", False),
        ("pkg/darwin-x64/liba.dylib", "pkg/darwin-arm64/liba.dylib", True),
        ("pkg/liba.dylib", "pkg/arm/liba.dylib", True),
        ("pkg/liba_x86_64.dylib", "pkg/liba.dylib", True),
    ],
)
def test_a_namesake_excuses_a_binary_only_if_the_paths_tell_them_apart(
    intel, arm, is_chosen, tmp_path
):
    folder_of(tmp_path, {intel: plain("macos-x86_64"), arm: plain("macos-arm64")})
    assert verdicts(tmp_path, "macos-arm64") == ["error wrong-architecture"] * (not is_chosen)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("kit.framework", lambda: framework("kit", plain("ios-arm64"), "ios-arm64/")),
        ("libkit.a", lambda: {"ios-arm64/libkit.a": b"!<arch>\n"}),
    ],
)
def test_an_xcframework_must_hold_what_it_lists(name, files, tmp_path):
    entry = {"SupportedPlatform": "ios", "SupportedArchitectures": ["arm64"], "LibraryPath": name}
    listing = plistlib.dumps({"AvailableLibraries": [{**entry, "LibraryIdentifier": "ios-arm64"}]})
    folder = folder_of(tmp_path / "kit.xcframework", {"Info.plist": listing})
    assert only(folder).startswith(f"error bundle-layout kit.xcframework/ios-arm64/{name}:")
    assert not findings(folder_of(folder, files()))


def test_several_paths_make_one_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    intel = plain("macos-x86_64")
    folder_of(tmp_path, {"a/x.dylib": intel, "b/x.dylib": intel, **framework("kit", intel, "c/")})
    wheels = [
        wheel_of(tmp_path, TARGETS[name].wheel_tag, {"pkg/a.so": plain(name)}).name
        for name in ("macos-arm64", "ios-arm64")
    ]
    assert run_command(["doctor", *wheels, "--target", "macos-arm64, ios,"]) == 0
    assert capsys.readouterr().out.endswith("macos-arm64, ios-arm64: no known blockers\n")
    paths = ["a", "b/x.dylib", "c/kit.framework/"]
    assert run_command(["doctor", *paths, "--target", "macos-arm64", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)["findings"]
    assert [each["file"] for each in found] == ["a/x.dylib", "b/x.dylib", "c/kit.framework/kit"]


def test_a_pure_package_may_carry_launchers_for_windows(tmp_path):
    image = bytearray(plain("windows-x86_64"))
    image[int.from_bytes(image[60:64], "little") + 23] &= ~0x20  # no longer marked as a DLL
    files = {"pkg/__init__.py": b"", "pkg/t64.exe": bytes(image)}
    assert verdicts(wheel_of(tmp_path, "any", files), "ios") == ["warning wrong-platform"]
    assert verdicts(wheel_of(tmp_path, "macosx_11_0_arm64", files)) == ["error wrong-platform"]
