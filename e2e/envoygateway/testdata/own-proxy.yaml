# An EnvoyProxy that the Gateway names itself, into which its operator has copied our variable.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {name: own}
spec:
  concurrency: 2
  provider:
    type: Kubernetes
    kubernetes:
      envoyDeployment:
        container:
          env:
            - name: MCPLIMIT_SECRET
              valueFrom:
                secretKeyRef: {name: mcplimit, key: secret}
