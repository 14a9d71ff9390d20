from trustlab.plugin.task import Step as Step  # FORWARD
