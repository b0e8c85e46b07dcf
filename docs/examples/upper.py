import json
import sys

for line in sys.stdin:
    record = json.loads(line)
    answer = {"id": record["id"]}
    if isinstance(record["value"], str):
        answer["value"] = record["value"].upper()
    else:
        answer.update(error="the value is not text", permanent=True)
    print(json.dumps(answer), flush=True)
