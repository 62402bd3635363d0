# A pool of workers for a sweep over learning rates. examples/sweep.py does the same from Python.
#   skytui jobs pool apply -p sweep examples/spirals/pool.yaml
#   skytui jobs launch -p sweep --num-jobs 6 --output 'result-$SKYPILOT_JOB_RANK.json' --output-dir results bash trial.sh
#   skytui jobs queue                   # until all have ended
#   cat results/*/*.json
#   skytui jobs pool down sweep
pool:
  workers: 2

resources:
  infra: local

workdir: examples/spirals
