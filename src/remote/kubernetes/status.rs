//! Reads how a pod stands from its JSON.

use jiff::Timestamp;
use serde_json::Value;

use super::pod::CONTAINER;
use crate::base::ErrorKind;
use crate::record::remote::Allocation;
use crate::remote::cluster::{Phase, Status};

/// After this many seconds on its node, a pod that has not started may have a warning to show.
const SLOW_START: i64 = 10;

/// `pod` is null if there is none of that name.
pub fn of(known: &Allocation, pod: &Value) -> Status {
    let (name, status) = (&known.name, &pod["status"]);
    if pod["metadata"]["uid"].as_str() != known.uid.as_deref() || pod.is_null() {
        return Phase::Ended(format!("the pod {name} was deleted")).into();
    }
    let own = list(&status["containerStatuses"]).find(|one| one["name"] == CONTAINER);
    let own = own.unwrap_or(&Value::Null);
    let ends = [&own["state"]["terminated"], &own["lastState"]["terminated"]];
    let last_end = ends.into_iter().find(|end| end.is_object());
    let containers = || list(&status["initContainerStatuses"]).chain([own]);
    let waits = || containers().map(|one| &one["state"]["waiting"]).filter(|one| one.is_object());

    let phase = if status["phase"] == "Succeeded" || status["phase"] == "Failed" {
        let why = Some(status).filter(|status| status["reason"].is_string()).or(last_end);
        Phase::Ended(format!("the pod {name} has ended: {}", reason(why.unwrap_or(status))))
    } else if pod["metadata"]["deletionTimestamp"].is_string() {
        Phase::Ending(format!("the pod {name} was deleted"))
    } else if own["state"]["running"].is_object() {
        Phase::Running(pod["spec"]["nodeName"].as_str().unwrap_or_default().into())
    } else if let Some((wait, remedy)) = waits().find_map(|wait| Some((wait, remedy(wait)?))) {
        let why = last_end.filter(|_| wait["reason"] == "CrashLoopBackOff").unwrap_or(wait);
        let error = ErrorKind::InvalidInput.error(format!("the pod {name} cannot start"));
        Phase::Stuck(error.because(reason(why)).remedy(remedy))
    } else {
        let unscheduled = list(&status["conditions"])
            .find(|one| one["type"] == "PodScheduled" && one["status"] == "False");
        let why = unscheduled.or(waits().next()).or(last_end).map(reason);
        Phase::Waiting(format!(
            "the pod {name} is pending{}",
            why.map_or(String::new(), |why| format!(": {why}"))
        ))
    };
    Status { phase, ran_out_of_memory: ends.iter().any(|end| end["reason"] == "OOMKilled") }
}

/// What to do about a container that waits for this reason, if waiting will not help.
fn remedy(wait: &Value) -> Option<&'static str> {
    match wait["reason"].as_str()? {
        "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => Some(
            "push the image of `make image` to a registry of yours, and name it with ?image=NAME",
        ),
        "CreateContainerConfigError" | "RunContainerError" | "CrashLoopBackOff" => {
            Some("check the pod's template, and that its image has immure on PATH")
        }
        _ => None,
    }
}

pub fn is_slow_on_its_node(pod: &Value) -> bool {
    let began = pod["status"]["startTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    began.is_some_and(|began| Timestamp::now().duration_since(began).as_secs() > SLOW_START)
}

/// The `reason` and the `message` of a condition, a state or an event.
pub fn reason(of: &Value) -> String {
    let parts = ["reason", "message"].into_iter().filter_map(|key| of[key].as_str());
    format!("{:.1000}", parts.collect::<Vec<_>>().join(": "))
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_of_the_same_name_and_another_uid_is_not_ours() {
        let pod = json!({
            "metadata": { "uid": "1" },
            "spec": { "nodeName": "node" },
            "status": { "containerStatuses": [{ "name": CONTAINER, "state": { "running": {} } }] },
        });
        let known = |uid: &str| Allocation { uid: Some(uid.into()), ..Allocation::default() };
        assert_eq!(of(&known("1"), &pod).phase, Phase::Running("node".into()));
        assert!(matches!(of(&known("2"), &pod).phase, Phase::Ended(_)));
    }
}
