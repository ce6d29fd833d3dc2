# Both stricter levels of Pod Security reject `procMount: Unmasked`, without which no sandbox can
# mount its own /proc. The admission policy at the end takes their place.
apiVersion: v1
kind: Namespace
metadata:
  name: "$NAMESPACE"
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# A worker reaches what it was granted through its caller, so a pod needs no network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: deny-all, namespace: "$NAMESPACE" }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: immure-caller, namespace: "$NAMESPACE" }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, delete] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [create, get] }
  - { apiGroups: [""], resources: [events], verbs: [list] }
---
# For a caller that is itself a program, such as a CI job. No attempt's pod runs as it.
apiVersion: v1
kind: ServiceAccount
metadata: { name: immure-caller, namespace: "$NAMESPACE" }
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: immure-caller, namespace: "$NAMESPACE" }
roleRef: { kind: Role, name: immure-caller, apiGroup: rbac.authorization.k8s.io }
subjects:
  - { kind: ServiceAccount, name: immure-caller, namespace: "$NAMESPACE" }
$SUBJECTS
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: "immure-$NAMESPACE" }
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: volumes
      expression: object.spec.?volumes.orValue([])
  validations:
    - message: a pod may share no namespace and no port with its node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) &&
        variables.containers.all(c, c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
    - message: a container may not be privileged or add capabilities
      expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false) &&
        size(c.?securityContext.?capabilities.?add.orValue([])) == 0)
    - message: a pod may mount no path of its node but $SNAPSHOTS
      expression: variables.volumes.all(v, !has(v.hostPath) || v.hostPath.path == '$SNAPSHOTS')
    - message: a pod may get no service account token
      expression: >-
        variables.volumes.all(v, v.?projected.?sources.orValue([]).all(s, !has(s.serviceAccountToken)))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: "immure-$NAMESPACE" }
spec:
  policyName: "immure-$NAMESPACE"
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: "$NAMESPACE" }
