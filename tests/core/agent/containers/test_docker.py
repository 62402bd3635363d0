from core.agent.host import docker


def test_a_container_is_allowed_the_gpus_devices_and_not_those_that_configure_mig():
    devices = "Character devices:\n  1 mem\n195 nvidia\n195 nvidiactl\n234 nvidia-uvm\n237 nvidia-caps\n"
    assert docker.gpu_rules(devices) == ["--device-cgroup-rule=c 195:* rw", "--device-cgroup-rule=c 234:* rw"]
