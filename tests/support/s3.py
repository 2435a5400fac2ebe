"""A throwaway SeaweedFS on loopback: a real server that speaks S3."""

import os
import subprocess
import uuid
from contextlib import suppress

import httpx

from tests.support.server import eventually, free_port


class S3:
    def __init__(self, program, folder):
        self.program, self.folder = program, folder
        self.ports = {}
        for part in ("master", "volume", "filer", "s3"):
            for name in (f"{part}.port", f"{part}.port.grpc"):
                self.ports[name] = eventually(self._another_port)
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        # With these, no client looks for real credentials or reaches any other address.
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy-access-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def start(self):
        options = self.ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 0,
            "volume.minFreeSpace": "100MiB",
        }
        with (self.folder / "weed.log").open("w") as log:
            self.process = subprocess.Popen(
                [self.program, "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )
        eventually(self._answers)

    def new_bucket(self):
        """SeaweedFS makes it on the first write."""
        return f"s3://{uuid.uuid4().hex}/calibrant"

    def close(self):
        self.process.kill()
        self.process.wait()

    def _another_port(self):
        return (port := free_port()) not in self.ports.values() and port

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "weed.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.endpoint}/status", trust_env=False).is_success
