"""A `down` reaches the next engine of another machine too."""


def test_a_down_that_the_remote_engine_dies_over_goes_to_the_next_one(box):
    ada = box.laptop("ada")
    ada.launch("c")
    client = ada.client
    pid, connect, connections = client.engine_status().pid, client.remote.link.connect, []

    def connect_and_kill_the_engine():
        connections.append(connect())
        if len(connections) == 2:  # The first has fetched the ticket.
            box.run(f"kill -9 {pid}")
        return connections[-1]

    client.remote.link.connect = connect_and_kill_the_engine
    ada.finish(client.down("c"))
    assert client.engine_status().pid != pid
    assert not client.clusters()
