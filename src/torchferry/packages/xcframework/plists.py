"""The property lists that Xcode and the App Store read."""

import plistlib
from collections.abc import Mapping, Sequence

from torchferry.packages.xcframework.layout import Names, Slice

PRIVACY_FILE = "PrivacyInfo.xcprivacy"


def library_entry(part: Slice, library: str, binary: str, **more: str) -> dict[str, object]:
    """How an XCFramework lists a slice. The paths start in the slice's folder."""
    return {
        "LibraryIdentifier": part.identifier,
        "LibraryPath": library,
        "BinaryPath": binary,
        "SupportedArchitectures": part.architectures,
        "SupportedPlatform": part.os,
        **({"SupportedPlatformVariant": "simulator"} if part.platform.is_simulator else {}),
        **more,
    }


def xcframework_info(libraries: Sequence[Mapping[str, object]]) -> bytes:
    return plistlib.dumps(
        {
            "AvailableLibraries": list(libraries),
            "CFBundlePackageType": "XFWK",
            "XCFrameworkFormatVersion": "1.0",
        }
    )


def framework_info(names: Names, part: Slice, version: str) -> bytes:
    oldest = min(target.minimum_os for target in part.targets)
    return plistlib.dumps(
        {
            "CFBundleDevelopmentRegion": "en",
            "CFBundleExecutable": names.module,
            "CFBundleIdentifier": names.bundle_identifier,
            "CFBundleInfoDictionaryVersion": "6.0",
            "CFBundleName": names.module,
            "CFBundlePackageType": "FMWK",
            "CFBundleShortVersionString": version,
            "CFBundleSupportedPlatforms": [part.platform.sdk],
            "CFBundleVersion": version,
            part.platform.minimum_os_key: ".".join(map(str, oldest)),
        }
    )


def privacy_manifest() -> bytes:
    """Empty, because the allow-list of imports holds nothing that Apple wants a reason for."""
    return plistlib.dumps(
        {
            "NSPrivacyAccessedAPITypes": [],
            "NSPrivacyCollectedDataTypes": [],
            "NSPrivacyTracking": False,
            "NSPrivacyTrackingDomains": [],
        }
    )
