VENV := .venv
READY := $(VENV)/.installed

.PHONY: demo test test-long lint docs install

# A finished run is never overwritten, so a second `make demo` certifies the first one's again.
demo: $(READY)
	@if [ -f runs/demo/report.html ]; then \
		echo "runs/demo is trained, so this certifies it again. Delete it to retrain." >&2; \
		$(VENV)/bin/vae-mdp certify --run_dir=runs/demo && \
		$(VENV)/bin/vae-mdp report --run_dir=runs/demo; \
	else \
		$(VENV)/bin/vae-mdp train --config=cartpole --run_dir=runs/demo; \
	fi

test: $(READY)
	$(VENV)/bin/python -m pytest -n 2 --dist worksteal -m "not long"

# The notebooks, the manual's examples, longer trainings, and commands that are killed and resumed.
test-long: $(READY)
	$(VENV)/bin/python -m pytest -n 2 --dist worksteal -m long

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# Strict: a broken link, or a docstring that names a wrong argument, fails the build.
docs: $(READY)
	NO_MKDOCS_2_WARNING=1 $(VENV)/bin/mkdocs build --strict
	@echo "Open build/site/index.html" >&2

install: $(READY)

$(READY): requirements.txt setup.py
	@if python3.11 -c "import ensurepip" 2>/dev/null; then \
		python3.11 -m venv --clear $(VENV); \
	elif command -v uv >/dev/null; then \
		rm -rf $(VENV) && uv venv --python 3.11 --seed $(VENV); \
	else \
		echo "Training needs Python 3.11, because TF-Agents runs on nothing newer." >&2; \
		echo "Put python3.11 with its venv module on the PATH, or install uv" >&2; \
		echo "(pipx install uv), which fetches it. Then run make again." >&2; \
		exit 1; \
	fi
	@echo "Installing into $(VENV). This takes a few minutes, once." >&2
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r requirements.txt
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps -e .
	@touch $@
