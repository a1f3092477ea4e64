"""These tests share a namespace, in which the stores run for the whole session."""
import contextlib
import functools

import pytest

import faults
import network
import product
import stores


@pytest.fixture(scope="session")
def site(plain_build):
    with contextlib.ExitStack() as stack:
        namespace = stack.enter_context(contextlib.closing(network.Namespace()))
        namespace.server = functools.cache(
            lambda kind: stack.enter_context(contextlib.closing(stores.Server(kind, plain_build))))
        yield namespace


@pytest.fixture(autouse=True)
def host(site):
    with site.entered():
        yield site


@pytest.fixture
def minio(site, tw):
    return stores.Bucket(site.server("minio")).configure(tw)


@pytest.fixture
def locked(site, tw):
    return stores.Bucket(site.server("minio"), ObjectLockEnabledForBucket=True).configure(tw)


@pytest.fixture
def garage(site, tw):
    return stores.Bucket(site.server("garage")).configure(tw)


@pytest.fixture(params=["minio", "garage"])
def bucket(request, site, tw):
    return stores.Bucket(site.server(request.param)).configure(tw)


@pytest.fixture
def proxy(minio, tw, cleanup):
    """In front of MinIO, with small parts and little patience."""
    proxy = cleanup.enter_context(contextlib.closing(faults.Proxy(minio.server.port)))
    proxy.configure = functools.partial(minio.configure, tw, endpoint=proxy.url, timeout="6s",
                                        part_size="5MiB", multipart_threshold="5MiB")
    proxy.configure()
    return proxy


@pytest.fixture
def other(build, folder, cleanup):
    """Another host."""
    (folder / "other").mkdir()
    return cleanup.enter_context(contextlib.closing(product.Tapwitness(build, folder / "other")))
