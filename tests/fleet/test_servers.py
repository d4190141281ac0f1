"""The servers themselves, so that a fault of theirs is not taken for one of ours."""

import re

from support.machine import run


def test_servers_listen_on_loopback_only(s3, cluster, node_exporter):
    listening = run("ss", "--no-header", "--listening", "--tcp", "--udp", "--numeric", "--processes").stdout
    for server in (s3, *cluster.shards, node_exporter):
        addresses = re.findall(rf"(\S+):\d+ +\S+ +users:.*pid={server.process.pid},", listening)
        assert set(addresses) == {"127.0.0.1"}


def test_the_cluster_has_two_shards(cluster):
    for shard in cluster.shards:
        assert shard.rows("SELECT count() FROM cluster('perfrec', system.one)") == [[2]]
