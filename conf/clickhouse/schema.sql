-- Tables for the rows of "perfrec ship" and "perfrec export --format rows". Run this on every server:
--     clickhouse-client --multiquery < schema.sql
-- It needs a cluster named perfrec, even of one server: see cluster.xml.

CREATE DATABASE IF NOT EXISTS perfrec;

-- A row that is sent again has the same key and replaces the first. Queries must say FINAL.
CREATE TABLE IF NOT EXISTS perfrec.samples_local
(
    version UInt8,
    time DateTime('UTC'),
    seconds UInt32,
    source FixedString(32),
    host String,
    machine_id String,
    boot_id String,
    recording String,
    labels Array(String),
    event String,
    state String,
    process String,
    cgroup String,
    unit String,
    container String,
    pod String,
    function String,
    binary String,
    build_id String,
    stack Array(String),
    binaries Array(String),
    build_ids Array(String),
    id FixedString(16),
    samples UInt64,
    period UInt64
)
ENGINE = ReplacingMergeTree(samples)
PARTITION BY toYYYYMMDD(time)
ORDER BY (event, time, source, id);

-- All rows of a file go to one shard, so that a row sent twice finds its first copy.
CREATE TABLE IF NOT EXISTS perfrec.samples AS perfrec.samples_local
ENGINE = Distributed(perfrec, perfrec, samples_local, cityHash64(source));
