"""The Dockerfile, Compose and Kubernetes: validated, and their commands run without an engine."""

import json
import shlex
import shutil

import pytest
import yaml

from benchmarks.seaweedfs import free_ports
from tests.deploy.files import (
    DEPLOY,
    ROOT,
    containers,
    image_environment,
    instructions,
    localised,
    output,
    replaced,
    resources,
    run,
)
from tests.servers import tool


def test_the_image_installs_the_whole_package_from_what_it_copies(tmp_path):
    pytest.importorskip("pip")
    admitted = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"}
    for *sources, target in instructions("COPY"):
        assert set(sources) <= admitted
        for source in sources:
            place = tmp_path / target.lstrip("/")
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, place, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                place.mkdir(exist_ok=True)
                shutil.copy(ROOT / source, place)
    (install,) = localised(instructions("RUN")[:1], {"/src": tmp_path / "src"})
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-compile")
    script = f'{shlex.join(install[:-1])} "{install[-1]}" "$@"'  # The shell puts in the extras.
    output("sh", "-c", script, "sh", *offline, "--target", tmp_path / "site", EXTRAS="teacher")

    def modules(folder):
        return {path.relative_to(folder) for path in (folder / "dpu").rglob("*.py")}

    assert modules(tmp_path / "site") == modules(ROOT)
    assert (tmp_path / "site" / "bin" / "dpu").is_file()


def test_the_image_names_by_number_a_user_who_is_not_root():
    assert int(instructions("USER")[-1][0].partition(":")[0]) > 0  # as runAsNonRoot needs


def compose(file, folder):
    command = (tool("docker-compose"), "--file", file, "--profile", "job")
    return run(*command, "config", "--format", "json", DPU_FOLDER=str(folder))


@pytest.fixture
def services(job):
    done = compose(DEPLOY / "compose.yaml", job.folder)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_compose_publishes_no_port_and_holds_no_credentials(services):
    for service in services.values():
        assert not service.keys() & {"ports", "network_mode"}
        assert service["environment"]["AWS_SECRET_ACCESS_KEY"] == "dummy"  # the tests' own
    build = services["scheduler"]["build"]
    assert (ROOT / build["context"] / build["dockerfile"]).samefile(DEPLOY / "Dockerfile")


def test_compose_would_refuse_a_misspelt_key(tmp_path):
    text = replaced((DEPLOY / "compose.yaml").read_text(), {"mem_limit": "mem_limt"})
    (tmp_path / "compose.yaml").write_text(text)
    done = compose(tmp_path / "compose.yaml", tmp_path)
    assert done.returncode != 0
    assert "mem_limt" in done.stderr


def test_the_commands_of_compose_rank_pages(services, job, tmp_path):
    port, http = free_ports(2)
    (mount,) = (each for each in services["job"]["volumes"] if each["type"] == "bind")
    commands = [services[name]["command"] for name in ("scheduler", "worker", "job")]
    scheduler, worker, ranking, health = localised(
        [*commands, services["scheduler"]["healthcheck"]["test"][1:]],
        {
            "8786": "{port}",
            "8787": http,
            "{port}": port,
            "0.0.0.0": "127.0.0.1",
            "//scheduler:": "//127.0.0.1:",
            mount["target"]: mount["source"],
        },
    )
    assert run(*health).returncode != 0
    with containers(tmp_path, scheduler, worker, port, f"http://127.0.0.1:{http}/health"):
        output(*health)
        json.loads(output(*ranking, **image_environment()))
    job.assert_ranked()


@pytest.fixture
def cluster_spec():
    return resources("cluster.yaml")["DaskCluster"]["spec"]


@pytest.fixture
def job_spec():
    return resources("cronjob.yaml")["CronJob"]["spec"]["jobTemplate"]["spec"]


def test_kubernetes_resources_are_valid(cluster_spec, tmp_path):
    # The validator has no schema for a DaskCluster, so it gets what the operator makes of one.
    parts = [
        {
            "apiVersion": "v1",
            "kind": kind,
            "metadata": {"name": role},
            "spec": cluster_spec[role][key],
        }
        for kind, role, key in [
            ("Pod", "scheduler", "spec"),
            ("Service", "scheduler", "service"),
            ("Pod", "worker", "spec"),
        ]
    ]
    (tmp_path / "parts.yaml").write_text(yaml.safe_dump_all(parts))
    files = [*(DEPLOY / "kubernetes").iterdir(), tmp_path / "parts.yaml"]
    lines = output("kubernetes-validate", "--strict", *files).splitlines()
    (unchecked,) = (line for line in lines if " passed " not in line)
    assert "DaskCluster" in unchecked


def test_kubernetes_would_refuse_a_misspelt_key(tmp_path):
    text = (DEPLOY / "kubernetes" / "cronjob.yaml").read_text()
    (tmp_path / "job.yaml").write_text(replaced(text, {"readOnlyRoot": "readonlyRoot"}))
    done = run("kubernetes-validate", "--strict", tmp_path / "job.yaml")
    assert done.returncode != 0
    assert "readonlyRoot" in done.stdout


def test_kubernetes_admits_only_the_cluster_the_job_and_the_operator(cluster_spec, job_spec):
    assert cluster_spec["scheduler"]["service"]["type"] == "ClusterIP"
    policy = resources("base.yaml")["NetworkPolicy"]
    cluster = resources("cluster.yaml")["DaskCluster"]["metadata"]
    assert policy["metadata"]["namespace"] == cluster["namespace"]
    assert policy["spec"]["podSelector"] == {}
    own, operator = (rule["from"] for rule in policy["spec"]["ingress"])
    assert own == [
        {"podSelector": {"matchLabels": {"dask.org/cluster-name": cluster["name"]}}},
        {"podSelector": {"matchLabels": job_spec["template"]["metadata"]["labels"]}},
    ]
    assert [peer.keys() for peer in operator] == [{"namespaceSelector", "podSelector"}]


def test_the_commands_of_kubernetes_rank_pages(cluster_spec, job_spec, job, tmp_path):
    port, http = free_ports(2)
    name = resources("cluster.yaml")["DaskCluster"]["metadata"]["name"]
    pods = [cluster_spec["scheduler"]["spec"], cluster_spec["worker"]["spec"]]
    pods.append(job_spec["template"]["spec"])
    scheduler, worker, ranking = localised(
        [pod["containers"][0]["args"] for pod in pods],
        {
            "$(DASK_SCHEDULER_ADDRESS)": f"tcp://{name}-scheduler:8786",
            "$(DASK_WORKER_NAME)": "worker",
            "8786": "{port}",
            "8787": http,
            "{port}": port,
            "0.0.0.0": "127.0.0.1",
            f"//{name}-scheduler:": "//127.0.0.1:",
            "/data": job.folder,
        },
    )
    health = (
        f"http://127.0.0.1:{http}{pods[0]['containers'][0]['readinessProbe']['httpGet']['path']}"
    )
    with containers(tmp_path, scheduler, worker, port, health):
        json.loads(output(*ranking, **image_environment()))
    job.assert_ranked()
