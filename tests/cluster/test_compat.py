"""What hetero assumes of Ray's private parts. After an upgrade, the test that fails says what."""

import inspect

import pytest
import ray

from hetero.cluster import compat
from hetero.errors import UsageError


@pytest.fixture(autouse=True)
def unchecked():
    compat.check_parts.cache_clear()
    yield
    compat.check_parts.cache_clear()


def test_all_parts_that_have_gone_are_named_in_one_message(monkeypatch):
    monkeypatch.delattr("ray._private.services.find_gcs_addresses")
    monkeypatch.delattr("ray._private.state.available_resources_per_node")
    with pytest.raises(
        UsageError, match=r"available_resources_per_node, .*find_gcs_addresses. Install"
    ):
        compat.check_ray()


def test_a_ray_that_is_too_old_is_refused_with_the_versions_that_work(monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.49.2")
    with pytest.raises(UsageError, match=r"Ray 2\.49\.2 lacks .*>=2\.53,<2\.62"):
        compat.check_ray()


def test_a_node_starts_its_dashboard_in_the_method_that_is_replaced():
    assert "self.start_api_server(" in inspect.getsource(compat._part("Node").start_head_processes)


def test_a_ray_that_is_not_routable_takes_the_loopback_address():
    before = compat.set_routable(False)
    try:
        assert ray.util.get_node_ip_address() == "127.0.0.1"
    finally:
        compat.set_routable(before)


def test_a_token_that_is_set_later_is_read(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    compat.reload_token()
    with pytest.raises(ray.exceptions.AuthenticationError):
        compat.require_token()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    compat.reload_token()
    compat.require_token()
