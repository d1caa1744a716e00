from tests.support.wheel_fixtures import *  # noqa: F403
