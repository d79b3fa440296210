"""Implements the `SandboxProvider` port on this machine."""

import asyncio
from collections.abc import AsyncIterator, Set
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from frontdesk.core.errors import InfrastructureError, SetupError
from frontdesk.core.home import Home
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH, CachedSetup, SandboxSpec, SetupSpec
from frontdesk.core.secrets import redact_diagnostic
from frontdesk.core.settings.sandbox import SandboxSettings
from frontdesk.sandbox import environment, scripts
from frontdesk.sandbox.backend import Isolator, uses_bubblewrap
from frontdesk.sandbox.bubblewrap import BubblewrapIsolator
from frontdesk.sandbox.environment import SetupAccess
from frontdesk.sandbox.filesystem import run_filesystem_operation
from frontdesk.sandbox.limits import ResourceLimitMonitor
from frontdesk.sandbox.mounts import OUTPUT_DIRECTORY, Mount, SandboxLayout, create_tmp_mount_points
from frontdesk.sandbox.network.policy import NetworkPolicy
from frontdesk.sandbox.output import format_output
from frontdesk.sandbox.services import start_services
from frontdesk.sandbox.session import SandboxSession
from frontdesk.sandbox.setup import cache
from frontdesk.sandbox.setup.layers import SetupLayers, prepare_layers
from frontdesk.sandbox.setup.retries import run_with_retries
from frontdesk.sandbox.setup.snapshot import list_paths, save_lock_files, snapshot_setup
from frontdesk.utils.text import format_single_line
lazy from frontdesk.sandbox.container import ContainerIsolator
lazy from frontdesk.sandbox.copied_files import read_copied_files, write_copied_files
lazy from frontdesk.sandbox.network.proxy import handle_proxy_connection
lazy from frontdesk.sandbox.setup.uv_configuration import create_uv_configuration


class LocalSandboxProvider:
    """Opens sandboxes with bubblewrap or a container engine, and caches setups in the home directory."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._isolators: dict[tuple[str, str | None], Isolator] = {}
        self._isolator_lock = asyncio.Lock()

    async def verify_backend(self, settings: SandboxSettings) -> str:
        return (await self._get_isolator(settings)).name

    @asynccontextmanager
    async def open(self, spec: SandboxSpec) -> AsyncIterator[SandboxSession]:
        if spec.settings.copy_files:
            # A read-only sandbox may share a running Worker's checkout. Reading still registers the secrets.
            contents = await asyncio.to_thread(read_copied_files, spec.settings)
            await run_filesystem_operation(
                write_copied_files, spec.checkout_directory, {} if spec.read_only else contents
            )
        async with self._start_session(spec) as sandbox:
            if spec.settings.services:
                await start_services(sandbox, spec.settings.services, spec.state_directory)
            yield sandbox

    def open_anonymous_setup(self, spec: SandboxSpec) -> AbstractAsyncContextManager[SandboxSession]:
        return self._start_session(spec, environment.build_anonymous_setup_access(spec.settings))

    @asynccontextmanager
    async def open_setup_sandbox(
        self, spec: SandboxSpec, *, use_secrets: bool
    ) -> AsyncIterator[tuple[SandboxSession, Set[str]]]:
        access = environment.build_setup_access(spec.settings, include_secrets=use_secrets)
        async with self._start_session(spec, access) as sandbox:
            yield sandbox, access.secrets

    async def ensure_setup(self, spec: SetupSpec) -> CachedSetup:
        settings = spec.settings
        toolchain = await (await self._get_isolator(settings)).get_toolchain_fingerprint()
        # A setup made without secrets may come from an untrusted author's manifests, so the two are never mixed.
        secret_settings = [settings.setup_env, settings.setup_secrets] if spec.use_secrets else None
        key = cache.compute_cache_key(
            spec.command,
            spec.inputs_fingerprint,
            toolchain,
            settings.toolchains,
            settings.env,
            secret_settings,
            *spec.lock_files,
            *(["anonymous"] if spec.is_anonymous else []),
        )
        create_setup = partial(run_with_retries, partial(self._run_setup, spec))
        try:
            return await cache.get_or_create_setup(self._home.setups_directory, key, create_setup)
        except OSError as error:
            raise InfrastructureError(f"The setup could not be cached: {error}.") from error

    async def _run_setup(self, setup_spec: SetupSpec, temporary_path: Path) -> Path:
        """Run the setup command in `temporary_path`, and return the directory of its snapshot."""
        if setup_spec.is_anonymous and setup_spec.use_secrets:
            access = environment.build_anonymous_setup_access(setup_spec.settings)
        else:
            access = environment.build_setup_access(setup_spec.settings, include_secrets=setup_spec.use_secrets)
        checkout = temporary_path / "checkout"
        state_directory = temporary_path / "state"
        snapshot_directory = temporary_path / "frozen"
        checkout.mkdir()
        spec = SandboxSpec(
            checkout, state_directory, setup_spec.settings, read_only_mounts=await setup_spec.create_checkout(checkout)
        )
        initial_paths = await asyncio.to_thread(list_paths, checkout)
        async with self._start_session(spec, access) as sandbox:
            result = await sandbox.run(setup_spec.command, timeout_seconds=setup_spec.settings.setup_timeout)
        if result.exit_code:
            reason = result.termination_reason or f"Its exit code was {result.exit_code}."
            message = f"The setup `{format_single_line(redact_diagnostic(setup_spec.command))}` failed. {reason}"
            raise SetupError(message, redact_diagnostic(format_output(result.output)))
        await run_filesystem_operation(
            snapshot_setup, checkout, initial_paths, state_directory / "layers/home", access.secrets, snapshot_directory
        )
        await run_filesystem_operation(
            save_lock_files, checkout, setup_spec.lock_files, access.secrets, snapshot_directory / "locks"
        )
        return snapshot_directory

    @asynccontextmanager
    async def _start_session(
        self, spec: SandboxSpec, access: SetupAccess | None = None
    ) -> AsyncIterator[SandboxSession]:
        """Start a sandbox for `spec`, without its services. `access` is given only for a setup command."""
        settings = spec.settings
        policy = None
        if access:
            policy = access.network_policy
        elif settings.network:
            policy = NetworkPolicy(settings.network)
        isolator = await self._get_isolator(settings)
        use_overlay = spec.setup is not None and await isolator.can_overlay()
        certificates = environment.find_certificate_files() if policy else {}
        layers, mounts = await run_filesystem_operation(partial(_prepare_mounts, spec, use_overlay=use_overlay))
        mounts += [Mount(file, f"{environment.CERTIFICATES_DIRECTORY}/{name}") for name, file in certificates.items()]
        variables = (
            {name: f"{environment.CERTIFICATES_DIRECTORY}/{name}" for name in certificates}
            | ({} if access else environment.build_work_variables(spec))
            | environment.build_base_environment(isolator, settings, layers.mounted_paths)
            | (access.variables if access else {})
        )
        if policy:
            mounts.append(environment.NODE_PROXY_PRELOAD)
        if access and (uv_mount := await run_filesystem_operation(create_uv_configuration, spec, access)):
            mounts.append(uv_mount)
            variables["XDG_CONFIG_DIRS"] = uv_mount.target.removesuffix("/uv/uv.toml")
        layout = SandboxLayout(
            spec.state_directory,
            tuple(mounts),
            settings,
            can_read_registry_files=bool(access and access.can_read_registry_files),
        )
        async with AsyncExitStack() as stack:
            backend = await stack.enter_async_context(
                isolator.start_backend(layout, scripts.build_shell_functions(variables))
            )
            proxy_variables = {}
            if policy:
                port = await stack.enter_async_context(
                    backend.listen_on_loopback(partial(handle_proxy_connection, policy))
                )
                proxy_variables = environment.build_proxy_variables(port, variables, is_setup=bool(access))
            limits = ResourceLimitMonitor(
                settings, (spec.state_directory, spec.checkout_directory), layers.created_at_ns
            )
            sandbox = SandboxSession(backend, spec.state_directory / "output", limits, proxy_variables)
            stack.push_async_callback(sandbox.close)
            yield sandbox

    async def _get_isolator(self, settings: SandboxSettings) -> Isolator:
        key = (settings.sandbox, settings.image)
        async with self._isolator_lock:
            if key not in self._isolators:
                self._isolators[key] = await asyncio.to_thread(self._create_isolator, *key)
        return self._isolators[key]

    def _create_isolator(self, kind: str, image: str | None) -> Isolator:
        if uses_bubblewrap(kind, image):
            return BubblewrapIsolator(BubblewrapIsolator.find_executable(), self._home)
        return ContainerIsolator(kind, image)


def _prepare_mounts(spec: SandboxSpec, *, use_overlay: bool) -> tuple[SetupLayers, list[Mount]]:
    tmp_directory, output_directory = spec.state_directory / "tmp", spec.state_directory / "output"
    tmp_directory.mkdir(parents=True, exist_ok=True)
    output_directory.mkdir(exist_ok=True)
    toolchains = environment.resolve_toolchain_directories(spec.settings)
    # A toolchain that is named by a symlink may have its real path built in, and a container follows no host link.
    real_toolchains = [directory.resolve() for directory in toolchains]
    read_only_directories = list(dict.fromkeys([*spec.read_only_mounts, *toolchains, *real_toolchains]))
    create_tmp_mount_points(spec.state_directory, read_only_directories)
    layers = prepare_layers(spec, use_overlay=use_overlay)
    return layers, [
        Mount(spec.checkout_directory, SANDBOX_CHECKOUT_PATH, writable=not spec.read_only),
        Mount(tmp_directory, "/tmp", writable=True),
        Mount(output_directory, OUTPUT_DIRECTORY),
        *layers.mounts,
        *(Mount(source, target, is_package_data=True) for target, source in spec.package_mounts.items()),
        *(Mount(directory, str(directory)) for directory in read_only_directories),
    ]
