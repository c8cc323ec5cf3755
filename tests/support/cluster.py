"""A Dask cluster on loopback that starts at once, as its one worker is a thread of this process."""


def quick_cluster():
    from distributed import Client

    return Client(
        processes=False, n_workers=1, threads_per_worker=2, protocol="tcp", host="127.0.0.1",
        dashboard_address="127.0.0.1:0", set_as_default=False,
    )  # fmt: skip
