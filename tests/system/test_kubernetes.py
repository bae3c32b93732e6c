"""The manifests go to a real API server. In place of a kubelet, Podman then runs each container as
that server has stored it, but for hostPID and resources, from the Containerfile's image.
"""

import base64
import hashlib
import json
import shlex

import pytest

from support.conda import conda
from support.data import assert_pattern, write_pattern
from support.machine import CACHE, MIB, REPOSITORY
from support.processes import run
from support.sandbox import OVERLAYS, Sandbox, clone, shown

pytestmark = [pytest.mark.cluster, pytest.mark.host, pytest.mark.time_limit(1200)]
PROPAGATION = {None: "rprivate", "HostToContainer": "rslave", "Bidirectional": "rshared"}
CONTAINERS_CONF = """
[containers]
cgroups = "disabled"
netns = "host"
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
"""


def with_podman(machine, storage):
    machine.run(f"""
        mkdir -p /var/lib/containers
        mount --bind {storage} /var/lib/containers
        # crun supports no mixture of both versions.
        umount --lazy /sys/fs/cgroup
        mount -t cgroup2 cgroup2 /sys/fs/cgroup""")
    (machine / "etc/containers/containers.conf").write_text(CONTAINERS_CONF)
    return machine


@pytest.fixture(scope="module")
def storage(module_rig):
    """Podman's images. The base is made from Debian's packages, so no registry is needed."""
    base, storage = CACHE / "debian-12.tar", module_rig.directory()
    if not base.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        run("mmdebstrap", "--variant=apt", "bookworm", partial := CACHE / "partial.tar")
        partial.rename(base)
    builder = with_podman(Sandbox(module_rig, OVERLAYS, namespaces=()), storage)
    builder.run(f"podman import {base} docker.io/library/debian:12-slim")
    builder.run(shown("deployment.md", "Kubernetes"), clone(module_rig), BUILDAH_ISOLATION="chroot")
    return storage


@pytest.fixture(scope="module")
def stored(module_rig):
    """The objects by name, as the API server holds them after the commands in the docs."""
    tools = conda("kubernetes-server", "kubernetes-client", "etcd") / "bin"
    machine = Sandbox(module_rig)
    machine.run(f"""
        ln -s {tools}/kubectl /usr/local/bin
        ln -s {module_rig.programs}/penstock /usr/local/bin
        ln -s {REPOSITORY}/examples .
        openssl genrsa -out signing.pem
        token=$(openssl rand -hex 16)
        echo $token,admin,1,system:masters >tokens
        kubectl config set-cluster test --server=https://127.0.0.1:6443 \
            --certificate-authority=/run/certificates/apiserver.crt
        kubectl config set-credentials admin --token=$token
        kubectl config set-context test --cluster=test --user=admin
        kubectl config use-context test""", "/run")
    machine.start(f"{tools}/etcd --data-dir=/run/etcd")
    # The default account of a namespace would come from a controller.
    machine.start(f"""cd /run; {tools}/kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
        --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --cert-dir=certificates \
        --token-auth-file=tokens --allow-privileged --service-account-issuer=test \
        --service-account-key-file=signing.pem --service-account-signing-key-file=signing.pem \
        --disable-admission-plugins=ServiceAccount""")
    machine.wait_until("kubectl get priorityclass system-node-critical", timeout=120)
    assert "Warning" not in machine.run("exec 2>&1\n" + shown("deployment.md", "Kubernetes", 1),
                                        "/run")
    found = machine.run("kubectl --namespace penstock get daemonsets,pods,secrets --output json")
    return {item["metadata"]["name"]: item for item in json.loads(found)["items"]}


def host_folder(node, stored, volume):
    if "hostPath" in volume:
        (node / volume["hostPath"]["path"]).mkdir(exist_ok=True)
        return volume["hostPath"]["path"]
    (node / "run/secret").mkdir(exist_ok=True)
    for name, data in stored[volume["secret"]["secretName"]]["data"].items():
        (node / f"run/secret/{name}").write_bytes(base64.b64decode(data))
        (node / f"run/secret/{name}").chmod(volume["secret"]["defaultMode"])
    return "/run/secret"


def podman_run(node, stored, name, *words):
    pod = stored[name]["spec"].get("template", stored[name])["spec"]
    [container] = pod["containers"]
    security, volumes = container["securityContext"], {v["name"]: v for v in pod["volumes"]}
    words = [*words, f"--name={name}", f"--user={security.get('runAsUser', 0)}"]
    words += [flag for flag, wanted in {
        "--privileged": security.get("privileged"),
        "--read-only": security.get("readOnlyRootFilesystem"),
        "--security-opt=no-new-privileges": security.get("allowPrivilegeEscalation") is False,
        "--security-opt=seccomp=unconfined": "seccompProfile" in security}.items() if wanted]
    for verb, capabilities in security.get("capabilities", {}).items():
        words += [f"--cap-{verb}={capability}" for capability in capabilities]
    for mount in container["volumeMounts"]:
        words += [f"--volume={host_folder(node, stored, volumes[mount['name']])}:"
                  f"{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'},"
                  f"{PROPAGATION[mount.get('mountPropagation')]}"]
    image = container["image"].replace("registry.example.org/penstock:0.1.0", "penstock")
    return node.run(shlex.join(["podman", "run", "--pull=never", *words, image,
                                *container["command"]]))


def test_the_pods_serve_mount_and_read_also_after_a_crash(rig, stored, storage):
    node = with_podman(Sandbox(rig), storage)
    digest = hashlib.sha256(write_pattern(node / "srv/datasets/file", MIB).read_bytes()).hexdigest()
    for name in "penstock-mount", "penstock-server":
        podman_run(node, stored, name, "--detach")
    assert podman_run(node, stored, "penstock-reader", "--timeout=60").split()[0] == digest

    node.run("podman run --detach --name=user --volume=/mnt/penstock:/penstock:rslave "
             "penstock sleep infinity")
    node.run("podman kill penstock-mount; podman rm --force penstock-mount")
    assert "not connected" in node.run("! podman exec user cat /penstock/datasets/file 2>&1")
    podman_run(node, stored, "penstock-mount", "--detach")
    node.wait_until(f"podman exec user sha256sum /penstock/datasets/file | grep {digest}")
    assert_pattern((node / "mnt/penstock/datasets/file").read_bytes(), "file", MIB)
