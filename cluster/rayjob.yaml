# One sweep on Kubernetes, on a Ray cluster that KubeRay makes for it, scales and then removes.
# It needs a KubeRay that knows `authOptions`.
#   kubectl create secret generic trustlab --from-env-file=trustlab.env
#   kubectl apply -f cluster/rayjob.yaml
# trustlab.env sets MLFLOW_TRACKING_URI, _USERNAME and _PASSWORD, and AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID,
# AWS_SECRET_ACCESS_KEY and AWS_DEFAULT_REGION.
# KubeRay never restarts a RayJob that has ended, so applying this again does nothing. To go on, replace it,
# and the new job trains only what the workspace lacks:
#   kubectl replace --force -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: trustlab-table2
spec:
  entrypoint: python -m trustlab run table2 --workspace s3://trustlab/runs
  shutdownAfterJobFinishes: true
  backoffLimit: 2 # Each retry has a new cluster, and goes on from the checkpoints.
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 60
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: registry.example.org/trustlab:latest
              envFrom:
                - secretRef: {name: trustlab}
              resources:
                requests: {cpu: "2", memory: 6Gi}
                limits: {cpu: "2", memory: 6Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: registry.example.org/trustlab:latest
                envFrom:
                  - secretRef: {name: trustlab}
                resources:
                  requests: {cpu: "8", memory: 16Gi}
                  limits: {cpu: "8", memory: 16Gi}
