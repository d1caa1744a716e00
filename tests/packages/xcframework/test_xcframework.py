"""XCFrameworks: their layout, and apps that are linked with them by ld64.lld."""

import json
import plistlib
import re
import struct

import numpy as np
import pytest
import torch

import torchferry
from tests.support.needs import runner_or_skip
from tests.support.oracle import assert_matches
from tests.support.platforms import AWKWARD_NAME
from tests.support.wheels import AWKWARD_TEXT, LABELS, perceptron
from tests.support.xcframework import (
    PROGRAMS,
    compile_object,
    find_slice,
    link_app,
    llvm,
    run_program,
    thin_binary,
)
from torchferry.doctor import check_library
from torchferry.emulate import Call
from torchferry.formats import read_library
from torchferry.packages import check_request
from torchferry.targets import TARGETS, resolve

APPLE = resolve(["ios", "macos"])
each_target = pytest.mark.parametrize("target", APPLE, ids=lambda target: target.name)
each_form = pytest.mark.parametrize("form", ["dynamic", "static"])


@pytest.fixture(scope="module")
def convolver():
    torch.manual_seed(2)
    nn = torch.nn
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(30, 4)).eval()


@pytest.fixture(scope="module")
def vision_library(convolver):
    """Embedded weights, and the name of one of Apple's frameworks."""
    return torchferry.compile(convolver, (torch.randn(2, 3, 5, 7),), name="vision")


@pytest.fixture(scope="module")
def filed_library():
    return torchferry.compile(
        perceptron(),
        (torch.randn(2, 4),),
        name="filed",
        weights="file",
        labels=LABELS,
        description=AWKWARD_TEXT,
    )


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("dist") / AWKWARD_NAME


@pytest.fixture(scope="module")
def vision(vision_library, out):
    return vision_library.package("xcframework", out=out, version="2.10.1")[0]


@pytest.fixture(scope="module")
def filed(filed_library, out):
    return filed_library.package("xcframework", "all", out)[0]


def plist(path):
    return plistlib.loads(path.read_bytes())


def contents(folder):
    return {
        path.relative_to(folder): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def request_for(package, pixels, weights="filed.weights"):
    path = bytes(package / "Weights" / weights)
    return struct.pack("<1024s4q", path, *pixels.shape) + pixels.numpy().tobytes()


@each_form
def test_the_listed_slices_are_those_on_disk(vision, filed, form):
    for package in (vision, filed):
        xcframework = find_slice(package, form, APPLE[0])[0].parent
        info = plist(xcframework / "Info.plist")
        assert (info["CFBundlePackageType"], info["XCFrameworkFormatVersion"]) == ("XFWK", "1.0")
        entries = {entry["LibraryIdentifier"]: entry for entry in info["AvailableLibraries"]}
        assert list(entries) == ["ios-arm64", "ios-arm64_x86_64-simulator", "macos-arm64_x86_64"]
        assert {path.name for path in xcframework.iterdir()} == {*entries, "Info.plist"}
        for identifier, entry in entries.items():
            headers = llvm("llvm-readobj", "-h", xcframework / identifier / entry["BinaryPath"])
            found = re.findall(r"Format: Mach-O .*?(\S+)$", headers, re.MULTILINE)
            assert {arch.replace("-", "_") for arch in found} == {*entry["SupportedArchitectures"]}
            # Xcode refuses a framework that has this key.
            assert ("HeadersPath" in entry) == (form == "static")


@pytest.mark.parametrize(
    ("target", "resources", "platform", "floor"),
    [
        ("ios-arm64", ".", "iPhoneOS", {"MinimumOSVersion": "12.0"}),
        ("ios-sim-arm64", ".", "iPhoneSimulator", {"MinimumOSVersion": "12.0"}),
        ("macos-arm64", "Resources", "MacOSX", {"LSMinimumSystemVersion": "10.15"}),
    ],
)
def test_a_framework_describes_itself(vision, target, resources, platform, floor):
    part, entry = find_slice(vision, "dynamic", TARGETS[target])
    framework = part / entry["LibraryPath"]
    info = plist(framework / resources / "Info.plist")
    assert (framework / info["CFBundleExecutable"]).samefile(part / entry["BinaryPath"])
    assert re.fullmatch(r"[A-Za-z0-9.-]+", info["CFBundleIdentifier"])
    assert info["CFBundleVersion"] == info["CFBundleShortVersionString"] == "2.10.1"
    assert info["CFBundleSupportedPlatforms"] == [platform]
    assert floor.items() <= info.items()
    assert plist(framework / resources / "PrivacyInfo.xcprivacy")["NSPrivacyTracking"] is False


def test_only_the_macos_framework_is_versioned(vision):
    links = {path: to for path, to in contents(vision).items() if not isinstance(to, bytes)}
    assert {path.parts[1] for path in links} == {"macos-arm64_x86_64"}
    top = ("vision_torchferry", "Headers", "Modules", "Resources")
    assert {"/".join(path.parts[3:]): str(to) for path, to in links.items()} == {
        "Versions/Current": "A",
        **{name: f"Versions/Current/{name}" for name in top},
    }
    assert all((vision / path).exists() for path in links)


@each_target
def test_a_renamed_library_keeps_every_other_rule(vision, target, tmp_path):
    """Those of signatures, padding and encryption among them."""
    binary = thin_binary(vision, "dynamic", target, tmp_path / "thin")
    with pytest.raises(torchferry.BuildError) as raised:
        check_library(binary, "vision", target)
    (breach,) = str(raised.value).splitlines()[1:]
    path = find_slice(vision, "dynamic", target)[1]["BinaryPath"]
    assert f"it calls itself @rpath/{path}, not" in breach


@each_target
def test_the_dynamic_form_matches_eager(vision, convolver, target, tmp_path):
    binary = thin_binary(vision, "dynamic", target, tmp_path / "thin")
    pixels = torch.randn(2, 3, 5, 7)
    result = runner_or_skip(target).run(binary, "vision", [Call("forward", [pixels.numpy()])])
    assert_matches(torch.from_numpy(result.outputs[0][0]), convolver(pixels))


def test_the_dynamic_form_opens_the_packaged_weights_file(filed, tmp_path):
    target, features = TARGETS["ios-arm64"], torch.randn(2, 4)
    binary = thin_binary(filed, "dynamic", target, tmp_path / "thin")
    calls, weights = [Call("forward", [features.numpy()])], filed / "Weights" / "filed.weights"
    result = runner_or_skip(target).run(binary, "filed", calls, weights)
    assert_matches(torch.from_numpy(result.outputs[0][0]), perceptron()(features))


@each_target
def test_an_app_links_two_frameworks_by_paths_that_exist(vision, filed, target, tmp_path):
    sources, root = [PROGRAMS / "two_models.c"], ("-u", "_app_api")
    app = link_app(sources, [vision, filed], "dynamic", target, tmp_path, *root)
    origins = {binding.name: binding.library for binding in read_library(app).bindings}
    for name, package in {"vision": vision, "filed": filed}.items():
        part, entry = find_slice(package, "dynamic", target)
        assert origins[f"{name}_api"] == f"@rpath/{entry['BinaryPath']}"
        assert (part / entry["BinaryPath"]).is_file()


@each_target
def test_an_app_with_two_static_models_matches_eager(vision, filed, convolver, target):
    pixels = torch.randn(2, 3, 5, 7)
    source = (PROGRAMS / "two_models.c").read_text()
    result = run_program(source, [vision, filed], request_for(filed, pixels), target.name)
    scores = torch.tensor(np.frombuffer(result, np.float32)).reshape(2, -1)
    assert_matches(scores, perceptron()(convolver(pixels)))


@pytest.mark.parametrize(
    ("width", "weights", "message"),
    [(6, "filed.weights", r"expected float32\[2, 3, 5, 7\]"), (7, "lost", "file is missing")],
)
def test_an_apps_mistake_is_an_error_with_a_message(vision, filed, width, weights, message):
    given = request_for(filed, torch.randn(2, 3, 5, width), weights)
    with pytest.raises(torchferry.InputError, match=message):
        run_program((PROGRAMS / "two_models.c").read_text(), [vision, filed], given)


def test_awkward_text_reaches_the_app(filed):
    source = """
        #include <filed_torchferry/filed_torchferry.h>
        int64_t program(const void *given, char *result, tf_error *error) {
            const char *text = filed_api()->describe();
            int64_t at = 0;
            for (; text[at]; at++) result[at] = text[at];
            return at;
        }
    """
    described = json.loads(run_program(source, [filed]))
    assert (described["description"], described["labels"]) == (AWKWARD_TEXT, list(LABELS))
    assert "é 猫" in (filed / "README.md").read_text("utf-8")


@each_target
def test_two_archives_share_no_symbol(vision, filed, target, tmp_path):
    """A link would not show it: it takes a shared symbol from the first archive, in silence."""

    def defined(package):
        archive = thin_binary(package, "static", target, tmp_path / "thin.a")
        listing = llvm("llvm-nm", "--extern-only", "--defined-only", "--quiet", "-j", archive)
        return set(re.findall(r"^_\w+$", listing, re.MULTILINE))

    first, second = defined(vision), defined(filed)
    assert min(len(first), len(second)) > 20
    assert not first & second


@each_target
def test_an_entry_that_is_never_called_is_there_for_dlsym(vision, filed, target, tmp_path):
    """By the anchor that SwiftPM links for one model, and by the podspec's flag for the other."""
    idle = tmp_path / "idle.c"
    idle.write_text("void unused(void) {}\nlong program(void) { return 0; }\n")
    podspec = (filed / "filed_torchferry.podspec").read_text()
    flags = re.search(r"'OTHER_LDFLAGS' => '-Wl,(.*)'", podspec)[1].split(",")
    sources = [idle, vision / "Anchor" / "anchor.c"]
    app = link_app(sources, [vision, filed], "static", target, tmp_path, *flags)
    exports = llvm("llvm-objdump", "--macho", "--exports-trie", app).split()
    assert {"_vision_api", "_filed_api"} <= set(exports)
    assert "_unused" not in exports
    llvm("llvm-strip", app)
    left = llvm("llvm-nm", "--defined-only", "-j", app).split()
    assert sorted(left) == ["__mh_execute_header", "_filed_api", "_vision_api"]


def test_dead_stripping_spares_an_entry_that_nothing_refers_to(vision, filed, tmp_path):
    app = link_app([], [vision, filed], "static", APPLE[0], tmp_path, "-all_load")
    exports = llvm("llvm-objdump", "--macho", "--exports-trie", app).split()
    assert {"_vision_api", "_filed_api"} <= set(exports)
    assert "_app_api" not in exports


@each_form
@pytest.mark.parametrize("language", ["objective-c", "objective-c++"])
def test_two_models_are_imported_as_modules(vision, filed, form, language, tmp_path):
    source = tmp_path / "both.m"
    source.write_text(
        "@import vision_torchferry;\n@import filed_torchferry;\n"
        "const tf_api *choose(tf_input *input) {\n"
        "    return input->dtype == TF_FLOAT32 ? vision_api() : filed_api();\n}\n"
    )
    flags = ("-x", language, "-fmodules", "-fcxx-modules", f"-fmodules-cache-path={tmp_path}")
    built = compile_object(source, [vision, filed], form, APPLE[0], tmp_path, *flags)
    assert llvm("llvm-nm", "--undefined-only", built).split() == ["_filed_api", "_vision_api"]


def test_static_headers_can_share_the_one_folder_that_xcode_puts_them_in(vision, filed):
    first, second = (
        contents(find_slice(each, "static", APPLE[0])[0] / "Headers") for each in (vision, filed)
    )
    assert first
    assert not first.keys() & second.keys()


def test_the_manifests_name_what_is_there(vision, filed):
    for package, has_weights in ((vision, False), (filed, True)):
        swift = (package / "Package.swift").read_text()
        pattern = (
            r'\.(?:binaryT|t)arget\(\s*name: "(\w+)",[^)]*?path: "(.*?)"(?:[^)]*copy\("(.*?)")?'
        )
        targets = {name: (path, resource) for name, path, resource in re.findall(pattern, swift)}
        assert len(targets) == 3 + has_weights
        products = re.findall(r"targets: \[(\".*?)\]", swift)
        assert set(re.findall(r"\w+", " ".join(products))) == targets.keys()
        assert [("_weights" in product) for product in products] == [has_weights] * 2
        for name, (path, resource) in targets.items():
            assert (package / path / resource).exists()
            assert resource or path == f"{name}.xcframework"

        (podspec,) = package.glob("*.podspec")
        text = podspec.read_text()
        assert re.findall(r"deployment_target = '(.*)'", text) == ["15.0", "12.0"]
        assert re.findall(r'OS\("(.*)"\)', swift) == ["15.0", "12.0"]
        assert f"spec.name = '{podspec.stem}'" in text
        paths = re.findall(r"\.(?:vendored_frameworks|resource\w+) = .*'(.+?)'", text)
        assert len(paths) == 3 + 2 * has_weights
        assert all((package / path).exists() for path in paths)


def test_a_rebuild_for_fewer_targets_leaves_nothing_of_the_others(vision_library, tmp_path):
    vision_library.package("xcframework", "macos", tmp_path / "again")
    rebuilt, *xcframeworks = vision_library.package(
        "xcframework", "ios-sim-arm64", tmp_path / "again"
    )
    fresh = vision_library.package("xcframework", "ios-sim-arm64", tmp_path / "fresh")[0]
    assert contents(rebuilt) == contents(fresh)
    for each in xcframeworks:
        assert {path.name for path in each.iterdir()} == {"Info.plist", "ios-arm64-simulator"}
    assert re.findall(r'\.(\w+OS)\("(.*)"', (fresh / "Package.swift").read_text()) == [
        ("iOS", "15.0")
    ]


@pytest.mark.parametrize(
    ("name", "version", "target", "message"),
    [
        ("tf", "1.0", "ios", "tf_api"),
        ("fine", "1.0rc1", "ios", "three numbers"),
        ("fine", "1.2.3.4", "ios", "three numbers"),
        ("fine", "0.0", "ios", "not all zero"),
        ("fine", 1.0, "ios", "three numbers"),
        ("fine", "1.0", "android-arm64", "not android-arm64"),
    ],
)
def test_what_apples_tools_cannot_take_is_refused(name, version, target, message):
    with pytest.raises(torchferry.UsageError, match=message):
        check_request("xcframework", name, version, resolve(target))
