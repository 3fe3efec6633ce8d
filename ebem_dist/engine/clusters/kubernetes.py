"""A DaskCluster of Dask's Kubernetes operator, for the length of one run.

It is created with kubectl, since the operator's own client, KubeCluster, cannot speak TLS.
"""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from distributed import Client, Security

from ebem_dist.engine.clusters.config import Options
from ebem_dist.engine.resources import Resources
from ebem_dist.errors import EbemError, UsageError

_ADDRESS = "jsonpath={.spec.clusterIP}:{.spec.ports[?(@.name=='tcp-comm')].port}"


@dataclass(frozen=True)
class Kubernetes:
    manifest: Options
    name: str
    slots: int
    resources: Resources

    @classmethod
    def of(cls, manifest: Options, resources: Resources) -> "Kubernetes":
        try:
            name, spec = str(manifest["metadata"]["name"]), manifest["spec"]
            replicas = spec["worker"]["replicas"] = int(
                resources.workers or spec["worker"]["replicas"]
            )
            pods = [spec[role]["spec"] for role in ("scheduler", "worker")]
            secured = all(f'"{name}-tls"' in json.dumps(pod.get("volumes")) for pod in pods)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UsageError(
                "It needs metadata.name, spec.worker.replicas and a pod spec for scheduler and "
                "worker. Start from cluster_configs/kubernetes.yaml."
            ) from None
        if not secured:
            raise UsageError(f"Its pods have no keys. Mount the secret {name}-tls in both.")
        return cls(manifest, name, replicas, resources)

    def objects(self, security: Security) -> list[Options]:
        own = security.get_tls_config_for_role("worker")
        keys = {"tls.crt": own["ca_file"], "tls.key": own["key"]}
        metadata: Options = {"name": f"{self.name}-tls"}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys}
        if pod := os.environ.get("EBEM_POD_NAME"):
            # Kubernetes then deletes the cluster along with this pod, even if the command is killed.
            owner = {
                "apiVersion": "v1",
                "kind": "Pod",
                "name": pod,
                "uid": os.environ.get("EBEM_POD_UID"),
            }
            metadata["ownerReferences"] = self.manifest["metadata"]["ownerReferences"] = [owner]
        return [secret, self.manifest]

    @contextmanager
    def start(self) -> Iterator[Client]:
        security = Security.temporary()
        objects = json.dumps({"apiVersion": "v1", "kind": "List", "items": self.objects(security)})
        delete = ("delete", "--ignore-not-found", "--cascade=foreground", "-f", "-")
        self._kubectl(*delete, text=objects)  # A run that was killed leaves its cluster.
        try:
            self._kubectl("create", "-f", "-", text=objects)
            with self._join(security) as client:
                yield client
        finally:
            self._kubectl(*delete, text=objects)

    def _join(self, security: Security) -> Client:
        timeout = self.resources.worker_timeout
        deadline = time.monotonic() + timeout
        service = ("get", "service", f"{self.name}-scheduler", "--ignore-not-found", "-o", _ADDRESS)
        while time.monotonic() < deadline:
            if address := self._kubectl(*service):
                with suppress(OSError):
                    return Client(f"tls://{address}", security=security, set_as_default=False)
            time.sleep(1)
        raise EbemError(
            f"The scheduler of {self.resources.cluster} did not answer in {timeout:g} s. Check "
            "that Dask's operator is installed, that the image can be pulled, and that this "
            "command runs inside the Kubernetes cluster."
        )

    def _kubectl(self, *arguments: str, text: str = "") -> str:
        namespace = self.manifest["metadata"].get("namespace")
        command = ["kubectl", *arguments, *([f"--namespace={namespace}"] if namespace else [])]
        try:
            done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = " ".join(str(getattr(error, "stderr", error)).split())
            raise EbemError(
                f"kubectl {arguments[0]} failed for {self.resources.cluster}: {cause}. Check that "
                "kubectl is installed, and may manage DaskClusters and Secrets."
            ) from None
        return done.stdout.strip()
