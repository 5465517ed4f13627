# Workers and gateways, for a NATS cluster that includes ../nats/accounts.conf. They need the secret "agentfold":
# see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, gateway.yaml]
labels:
  - pairs: { app.kubernetes.io/name: agentfold }
    includeSelectors: true
images:
  - name: agentfold
    newName: agentfold # where you pushed the image of ../Dockerfile
    newTag: "0.1.0"
configMapGenerator:
  - name: agentfold
    literals:
      - AGENTFOLD_NATS_URL=nats://nats:4222
      - AGENTFOLD_REPLICAS=3
      - AGENTFOLD_HTTP_ADDR=:8080
