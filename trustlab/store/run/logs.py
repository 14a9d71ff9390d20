from trustlab.store.run.records import MAX_LOG_BYTES as MAX_LOG_BYTES  # FORWARD
from trustlab.store.run.records import Log as Log  # FORWARD
