from tests.programs import Service
from tests.slides import copy_model, rescan
from tests.vendors import combiner, install

FAULTS = {
    "raising": ("raise KeyError('oops')", "KeyError: 'oops'"),
    "hanging": ("time.sleep(600)", "took over 8 s"),
    "leaking": ("[(np.ones(10**8, np.uint8), time.sleep(0.1)) for _ in range(60)]", "over 2.5 GB"),
}


def test_each_bad_plugin_fails_its_own_slide_by_name(phantom_model, pacs, small, tmp_path):
    for name, (body, _) in FAULTS.items():
        install(tmp_path / "site", f"acme-{name}", combiner(name, body))
        copy_model(phantom_model, tmp_path / name, 'name = "mean"', f'name = "{name}"')
    environment = install(tmp_path / "site", "acme-unloadable", "import no_such_module")
    models = {"phantom": "phantom", "unloadable": "its-model"} | {one: f"./{one}" for one in FAULTS}
    settings = {
        "pacs": pacs.address,
        "routes": [{"name": key, "called_ae": key, "models": one} for key, one in models.items()],
        "analysis_timeout_seconds": 8,
        "analysis_memory_gb": 2.5,
        "warm_models": 2,
    }
    with Service(tmp_path, env=environment, **settings) as service:
        for name, (_, cause) in {**FAULTS, "unloadable": ("", "no_such_module")}.items():
            reason = service.send(
                rescan(small, tmp_path / f"for-{name}"), "failed", called=name
            ).reason
            assert (f"plugin 'acme-{name}'" in reason, cause in reason) == (True, True), reason
        assert pacs.instances("SR") == []
        assert service.send(small, called="phantom").status == "lesions-found"
