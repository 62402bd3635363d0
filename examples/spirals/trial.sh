# One job of the sweep. A worker's jobs share its workdir, so each writes a file of its own.
rates=(0.001 0.003 0.01 0.03 0.1 0.3)
python3 train.py --epochs "${EPOCHS:-10}" --rate "${rates[SKYPILOT_JOB_RANK]}" --result "result-$SKYPILOT_JOB_RANK.json"
