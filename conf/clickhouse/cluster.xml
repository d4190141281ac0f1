<!-- For /etc/clickhouse-server/config.d/ on every server. List the same shards in the same order on each.
     The name of the outermost element must be that of config.xml: clickhouse in current versions. -->
<yandex>
    <remote_servers>
        <perfrec>
            <shard>
                <replica>
                    <host>localhost</host>
                    <port>9000</port>
                </replica>
            </shard>
        </perfrec>
    </remote_servers>
</yandex>
