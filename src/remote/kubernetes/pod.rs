//! Makes the pod of an attempt from the user's template.

use std::time::Duration;

use serde_json::{Value, json};

use crate::base::{ErrorKind, Result, Span};
use crate::remote::cluster::{Needs, name_of};
use crate::remote::snapshots;

pub const CONTAINER: &str = "immure";
/// The name that `make image` gives. It leads to no public registry.
const IMAGE: &str = concat!("localhost/immure-runner:", env!("CARGO_PKG_VERSION"));
/// The volume with the worker's files. It outlasts a container that is killed for its memory.
const STATE: (&str, &str) = ("state", "/var/lib/immure");
/// The volume in which a template may let the pods of a node share a batch's checkout.
pub const SNAPSHOTS: (&str, &str) = ("snapshots", "/var/cache/immure");

/// Fills in what `template` leaves open, and sets what immure depends on.
pub fn build(
    template: Value,
    id: &str,
    image: Option<&str>,
    keep: Duration,
    needs: &Needs,
) -> Result<Value> {
    check(&template).map_err(|cause| {
        ErrorKind::InvalidInput.error("cannot use the pod's template").because(cause).remedy(
            format!("give a Pod whose container is called `{CONTAINER}`, without that setting"),
        )
    })?;
    let mut pod = json!({
        "metadata": { "annotations": { "cluster-autoscaler.kubernetes.io/safe-to-evict": "false" } },
        "spec": { "enableServiceLinks": false, "terminationGracePeriodSeconds": 60 },
    });
    let mut container = json!({
        "image": IMAGE,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": { "capabilities": { "drop": ["ALL"] } },
    });
    let mut security = json!({
        "runAsUser": 1000, "runAsGroup": 1000, "runAsNonRoot": true,
        "seccompProfile": { "type": "RuntimeDefault" },
    });
    // The runtime's own profiles refuse the namespaces and mounts from which the engine makes the
    // worker's confinement. The worker gets immure's filter all the same.
    if needs.namespaces {
        pod["spec"]["hostUsers"] = false.into();
        container["securityContext"]["procMount"] = "Unmasked".into();
        for profile in ["seccompProfile", "appArmorProfile"] {
            security[profile] = json!({ "type": "Unconfined" });
        }
    }
    pod["spec"]["securityContext"] = security;
    merge(&mut pod, template);

    let mut others = take_list(&mut pod["spec"]["containers"]);
    if let Some(at) = others.iter().position(|one| one["name"] == CONTAINER) {
        merge(&mut container, others.remove(at));
    }
    let mut volumes = take_list(&mut pod["spec"]["volumes"]);
    let has = |volumes: &[Value], name: &str| volumes.iter().any(|one| one["name"] == name);
    if !has(&volumes, STATE.0) {
        volumes.push(json!({ "name": STATE.0, "emptyDir": {} }));
    }
    let mut mounts = take_list(&mut container["volumeMounts"]);
    let mut env = take_list(&mut container["env"]);
    mounts.push(json!({ "name": STATE.0, "mountPath": STATE.1 }));
    env.push(json!({ "name": "IMMURE_HOME", "value": format!("{}/{id}", STATE.1) }));
    if has(&volumes, SNAPSHOTS.0) {
        mounts.push(json!({ "name": SNAPSHOTS.0, "mountPath": SNAPSHOTS.1 }));
        env.push(json!({ "name": snapshots::VARIABLE, "value": SNAPSHOTS.1 }));
    }
    let own = json!({
        "name": CONTAINER,
        "command": ["immure", "serve", "--hold", id, "--keep", Span(keep).to_string()],
        "args": [], "env": env, "volumeMounts": mounts,
        "securityContext": { "privileged": false, "allowPrivilegeEscalation": false },
    });
    merge(&mut container, own);
    image.into_iter().for_each(|image| container["image"] = image.into());
    let limits = [
        needs.memory.map(|size| ("memory", size.0.to_string())),
        needs.cpus.map(|cpus| ("cpu", format!("{}m", (cpus * 1000.0).ceil()))),
    ];
    for (name, amount) in limits.into_iter().flatten() {
        merge(&mut container, json!({ "resources": { "limits": { name: amount } } }));
    }
    others.insert(0, container);
    let own = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": name_of(id), "generateName": null, "namespace": null,
            "labels": { "app.kubernetes.io/managed-by": "immure" },
        },
        "spec": {
            "restartPolicy": "OnFailure", "automountServiceAccountToken": false,
            "containers": others, "volumes": volumes,
        },
    });
    merge(&mut pod, own);
    Ok(pod)
}

/// Refuses a template that would give the pod the node or a token.
fn check(template: &Value) -> Result<(), String> {
    if !template.is_object() || template.get("kind").is_some_and(|kind| kind != "Pod") {
        return Err("it is not a Pod".into());
    }
    let spec = &template["spec"];
    if template.get("spec").is_some_and(|spec| !spec.is_object()) {
        return Err("its `spec` is not a mapping".into());
    }
    let switches = ["hostNetwork", "hostPID", "hostIPC", "automountServiceAccountToken"];
    if let Some(switch) = switches.into_iter().find(|switch| spec[switch] == true) {
        return Err(format!("it sets {switch}"));
    }
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    let containers = list(&spec["containers"]);
    if !containers.is_empty() && containers.iter().all(|one| one["name"] != CONTAINER) {
        return Err(format!("none of its containers is called {CONTAINER}"));
    }
    for security in
        containers.iter().chain(&list(&spec["initContainers"])).map(|one| &one["securityContext"])
    {
        if security["privileged"] == true || !list(&security["capabilities"]["add"]).is_empty() {
            return Err("it has a container that is privileged or adds capabilities".into());
        }
    }
    let mut sources =
        list(&spec["volumes"]).into_iter().flat_map(|one| list(&one["projected"]["sources"]));
    match sources.any(|source| source.get("serviceAccountToken").is_some()) {
        true => Err("it mounts a serviceAccountToken".into()),
        false => Ok(()),
    }
}

/// Puts `upper` over `lower`, as a JSON merge patch does. A null removes a key.
fn merge(lower: &mut Value, upper: Value) {
    let Value::Object(upper) = upper else { return *lower = upper };
    let mut merged =
        if let Value::Object(lower) = lower.take() { lower } else { Default::default() };
    for (key, value) in upper {
        match value {
            Value::Null => drop(merged.remove(&key)),
            value => merge(merged.entry(key).or_insert(Value::Null), value),
        }
    }
    *lower = merged.into();
}

fn take_list(list: &mut Value) -> Vec<Value> {
    if let Value::Array(items) = list.take() { items } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(template: Value) -> Result<Value> {
        let needs = Needs { cpus: Some(1.5), namespaces: true, ..Needs::default() };
        build(template, "0123456789ab", None, Duration::ZERO, &needs)
    }

    #[test]
    fn a_template_adds_settings_and_cannot_change_what_immure_depends_on() {
        let container = json!({ "name": "immure", "image": "own", "command": ["sh"] });
        let spec = json!({ "restartPolicy": "Never", "nodeName": "a", "containers": [container] });
        let spec = &pod(json!({ "spec": spec })).unwrap()["spec"];
        let container = &spec["containers"][0];
        assert_eq!([&spec["nodeName"], &container["image"]], ["a", "own"]);
        assert_eq!([&spec["restartPolicy"], &container["command"][0]], ["OnFailure", "immure"]);
        assert_eq!(container["resources"]["limits"]["cpu"], "1500m");
        assert_eq!(spec["automountServiceAccountToken"], false);
    }

    #[test]
    fn a_template_that_asks_for_the_node_or_a_token_is_refused() {
        let token = json!({ "projected": { "sources": [{ "serviceAccountToken": {} }] } });
        for spec in [
            json!(3),
            json!({ "hostNetwork": true }),
            json!({ "automountServiceAccountToken": true }),
            json!({ "initContainers": [{ "securityContext": { "privileged": true } }] }),
            json!({ "containers": [{ "name": "main" }] }),
            json!({ "volumes": [token] }),
        ] {
            assert!(pod(json!({ "spec": spec })).is_err(), "{spec}");
        }
    }
}
