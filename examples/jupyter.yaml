# Serves JupyterLab through a forwarded port. It installs Jupyter, and runs until the job is cancelled.
#   export JUPYTER_TOKEN=$(openssl rand -hex 24)
#   skytui launch -c jupyter examples/jupyter.yaml --secret JUPYTER_TOKEN -d
#   skytui ssh jupyter -N -L 8888:127.0.0.1:18888     # In the app: press p, and enter 8888:18888.
# Then open http://localhost:8888, and log in with the token.
name: jupyter

resources:
  infra: local   # The server listens on 127.0.0.1 only, so it needs no `ports`.

envs:
  PORT: 18888   # On the node. It is not 8888, since on `local` both ends of the forward are this machine.

secrets:
  JUPYTER_TOKEN:   # Jupyter reads this variable, so the token is on no command line.

setup: |
  python3 -c 'import jupyterlab' 2>/dev/null || { python3 -m venv .venv && .venv/bin/pip install jupyterlab; }

run: |
  PATH=$PWD/.venv/bin:$PATH
  export JUPYTER_RUNTIME_DIR=$PWD/.jupyter   # Jupyter notes the token there, and `down` removes the workdir.
  echo "Press p on the cluster, enter 8888:$PORT, and open http://localhost:8888"
  python3 -m jupyterlab --no-browser --allow-root --ip 127.0.0.1 --port "$PORT" --port-retries 0 --log-level WARN
