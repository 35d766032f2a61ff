import ast

from tests.toys import ROOT

PACKAGE = ROOT / "vae_mdp"
# A module may import only from its own entry and from earlier ones.
LAYERS = [
    *("version", "errors", "quiet", "interruption", "storage", "settings", "seeds", "mlp"),
    *("flagfiles", "tasks", "config", "latent", "pac", "export", "checking", "folder", "report"),
    *("model", "replay", "training", "teachers", "run", "distillation", "sweep", "__init__"),
    *("cli", "__main__"),
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way_and_only_the_cli_has_flags():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            top, second, *_ = [*name.split("."), "__init__"]
            if top == "vae_mdp":
                assert LAYERS.index(second) <= LAYERS.index(layer), f"{path} imports {name}"
            assert top != "absl" or layer == "cli", f"{path} imports {name}"
