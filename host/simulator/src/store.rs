//! An API server in memory: versions, conflicts, finalizers and a watch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_cluster::api::{ApiError, Patch, Request};
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_cluster::{Change, Decoded, Index, Kind};
use plimsoll_model::Time;
use serde_json::{Value, json};

/// A patch that names one of these fails if the object has another value.
const PRECONDITIONS: [&str; 2] = ["resourceVersion", "uid"];

#[derive(Default)]
pub struct Store {
    /// Always current, unlike a controller's.
    pub index: Index,
    pub now: Time,
    /// Goes up with every write.
    pub version: u64,
    /// Other controllers' pools and claims, told from their JSON alone. A claim has its provider ID.
    pub(crate) foreign: BTreeMap<(Kind, Arc<str>), Value>,
    /// Kept as text, which takes a tenth of the memory.
    objects: BTreeMap<(Kind, Arc<str>), Arc<str>>,
    changes: Vec<News>,
    followed: Vec<String>,
    pub(crate) surges: bool,
}

/// A change on its way to the controller. An object is decoded only as it arrives.
pub enum News {
    Object(Kind, Arc<str>),
    Other(Box<Change>),
}

impl News {
    fn of(change: Change) -> Self {
        Self::Other(Box::new(change))
    }

    pub fn read(self) -> Change {
        match self {
            Self::Object(kind, json) => Change::Applied(Box::new(Decoded::from_json(kind, &json))),
            Self::Other(change) => *change,
        }
    }
}

impl Store {
    pub fn get(&self, kind: Kind, key: &str) -> Result<Value, ApiError> {
        self.objects.get(&(kind, key.into())).and_then(|json| serde_json::from_str(json).ok()).ok_or(ApiError::NotFound)
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn decode(&self, kind: Kind, key: &Arc<str>) -> Option<Decoded> {
        self.objects.get(&(kind, key.clone())).map(|json| Decoded::from_json(kind, json))
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = Decoded> {
        self.objects.iter().filter(move |((of, _), _)| *of == kind).map(move |(_, json)| Decoded::from_json(kind, json))
    }

    /// Those of a delete or an eviction.
    pub fn check_preconditions(&self, request: &Request) -> Result<(), ApiError> {
        let (target, version) = match request {
            Request::Delete { target, version } => (target, version.as_ref()),
            Request::Evict(target) => (target, None),
            Request::Create(..) | Request::Patch(..) | Request::Publish(_) => return Ok(()),
        };
        let current = &self.get(target.kind, &target.key)?["metadata"];
        let is_met =
            current["uid"] == target.uid && version.is_none_or(|version| current["resourceVersion"] == *version);
        if is_met { Ok(()) } else { Err(ApiError::Conflict) }
    }

    /// Takes its preconditions as met. Returns the object where a real API server would.
    pub fn send(&mut self, request: Request) -> Result<Option<Decoded>, ApiError> {
        match request {
            Request::Create(kind, object) => Ok(Some(Decoded::from_json(kind, &self.create(kind, object)?))),
            Request::Patch(kind, key, patch) => Ok(Some(Decoded::from_json(kind, &self.patch(kind, &key, patch)?))),
            Request::Delete { target, .. } => {
                self.delete(target.kind, &target.key).map(|()| self.decode(target.kind, &target.key))
            }
            Request::Evict(pod) => self.delete(Kind::Pod, &pod.key).map(|()| None),
            Request::Publish(_) => Ok(None),
        }
    }

    pub fn take_changes(&mut self) -> Vec<News> {
        std::mem::take(&mut self.changes)
    }

    /// Starts the watch again from a full listing.
    pub fn relist(&mut self) {
        let followed = std::mem::take(&mut self.followed);
        let watched = self.objects.iter().filter(|((kind, _), _)| self.is_watched(*kind));
        self.changes = watched.map(|((kind, _), json)| News::Object(*kind, json.clone())).collect();
        for kind in Kind::watched(self.surges, &self.index.features) {
            let keys = self.objects.keys().filter(|(of, _)| *of == kind).map(|(_, key)| key.clone()).collect();
            self.changes.push(News::of(Change::Listed { kind, only: None, keys }));
        }
        self.follow(&followed);
    }

    pub fn follow(&mut self, keys: &[String]) {
        let before = std::mem::replace(&mut self.followed, keys.to_vec());
        for key in keys.iter().filter(|key| !before.contains(key)) {
            let found = self.objects.get(&(Kind::ConfigMap, key.as_str().into()));
            self.changes.extend(found.map(|json| News::Object(Kind::ConfigMap, json.clone())));
            self.changes.push(News::of(Change::Listed {
                kind: Kind::ConfigMap,
                only: Some(key.clone()),
                keys: found.map(|_| key.as_str().into()).into_iter().collect(),
            }));
        }
    }

    pub fn create(&mut self, kind: Kind, mut object: Value) -> Result<String, ApiError> {
        let metadata = &mut object["metadata"];
        if kind.is_namespaced() && metadata["namespace"].as_str().is_none_or(str::is_empty) {
            metadata["namespace"] = "default".into();
        }
        for (field, default) in [
            ("uid", json!(format!("uid-{}", self.version))),
            ("creationTimestamp", json!(self.now)),
            ("generation", json!(1)),
        ] {
            if metadata[field].is_null() {
                metadata[field] = default;
            }
        }
        validate(kind, &object)?;
        let key = Decoded::from_json(kind, &object.to_string()).key();
        if self.objects.contains_key(&(kind, key.clone())) {
            Err(ApiError::Conflict)
        } else {
            Ok(self.save(kind, key, object))
        }
    }

    /// Creates an object, or replaces its spec, data, labels and annotations.
    pub fn apply(&mut self, kind: Kind, mut object: Value) {
        let key = Decoded::from_json(kind, &object.to_string()).key();
        let Ok(old) = self.get(kind, &key) else { return drop(self.create(kind, object)) };
        let written = std::mem::replace(&mut object["metadata"], old["metadata"].clone());
        json_patch::merge(&mut object["metadata"], &written);
        object["status"] = old["status"].clone();
        self.update(kind, key, &old, object);
    }

    pub fn patch(&mut self, kind: Kind, key: &str, patch: Patch) -> Result<String, ApiError> {
        let old = self.get(kind, key)?;
        let mut object = old.clone();
        match patch {
            Patch::Merge(patch) => json_patch::merge(&mut object, &patch),
            Patch::Status(patch) => {
                json_patch::merge(&mut object["status"], &patch["status"]);
                for field in PRECONDITIONS.into_iter().filter(|field| !patch["metadata"][field].is_null()) {
                    object["metadata"][field] = patch["metadata"][field].clone();
                }
            }
            Patch::Json(operations) => {
                let operations: json_patch::Patch =
                    serde_json::from_value(operations).map_err(|error| ApiError::Failed(error.to_string()))?;
                json_patch::patch(&mut object, &operations).map_err(|error| ApiError::Failed(error.to_string()))?;
            }
        }
        if PRECONDITIONS.iter().any(|field| object["metadata"][field] != old["metadata"][field]) {
            return Err(ApiError::Conflict);
        }
        validate(kind, &object)?;
        Ok(self.update(kind, key.into(), &old, object))
    }

    /// Only marks an object that has finalizers, or a pod that a kubelet has to stop.
    pub fn delete(&mut self, kind: Kind, key: &str) -> Result<(), ApiError> {
        let mut object = self.get(kind, key)?;
        if !is_held(kind, &object) {
            self.remove(kind, key);
        } else if object["metadata"]["deletionTimestamp"].is_null() {
            object["metadata"]["deletionTimestamp"] = json!(self.now);
            self.save(kind, key.into(), object);
        }
        Ok(())
    }

    pub fn remove(&mut self, kind: Kind, key: &str) {
        if self.objects.remove(&(kind, key.into())).is_some() {
            self.version += 1;
            self.foreign.remove(&(kind, key.into()));
            self.announce(kind, key, || News::of(Change::Deleted(kind, key.into())));
            // The garbage collector's work.
            let owned = |claim: &Object<NodeClaim>| {
                claim.meta.owner_references.iter().any(|owner| owner.kind == kind.name() && owner.name == key)
            };
            let orphans = self.index.claims.iter().filter(|(_, claim)| kind == Kind::NodePool && owned(claim));
            for claim in orphans.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                let _ = self.delete(Kind::NodeClaim, &claim);
            }
        }
    }

    fn update(&mut self, kind: Kind, key: Arc<str>, old: &Value, mut object: Value) -> String {
        if object["spec"] != old["spec"] {
            object["metadata"]["generation"] = json!(old["metadata"]["generation"].as_i64().unwrap_or(0) + 1);
        }
        if object == *old {
            return object.to_string();
        }
        let released = !object["metadata"]["deletionTimestamp"].is_null() && !is_held(kind, &object);
        let json = self.save(kind, key.clone(), object);
        if released {
            self.remove(kind, &key);
        }
        json
    }

    fn save(&mut self, kind: Kind, key: Arc<str>, mut object: Value) -> String {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let class =
            object.pointer("/spec/nodeClassRef/kind").or(object.pointer("/spec/template/spec/nodeClassRef/kind"));
        if class.is_some_and(|class| class != "EC2NodeClass" && class != "") {
            self.foreign.insert((kind, key.clone()), object["status"]["providerID"].clone());
        }
        let json = object.to_string();
        let kept = Arc::<str>::from(json.as_str());
        self.announce(kind, &key, || News::Object(kind, kept.clone()));
        self.objects.insert((kind, key), kept);
        json
    }

    fn is_watched(&self, kind: Kind) -> bool {
        Kind::watched(self.surges, &self.index.features).any(|watched| watched == kind)
    }

    fn announce(&mut self, kind: Kind, key: &str, change: impl Fn() -> News) {
        self.index.apply(change().read());
        if self.is_watched(kind) || (kind == Kind::ConfigMap && self.followed.iter().any(|followed| followed == key)) {
            self.changes.push(change());
        }
    }
}

fn validate(kind: Kind, object: &Value) -> Result<(), ApiError> {
    let mut taints = object["spec"]["taints"].as_array().filter(|_| kind == Kind::Node).into_iter().flatten();
    let mut seen = BTreeSet::new();
    match taints.find(|taint| !seen.insert((taint["key"].as_str(), taint["effect"].as_str()))) {
        Some(taint) => Err(ApiError::Rejected(format!("spec.taints: {taint} is not unique by key and effect"))),
        None => Ok(()),
    }
}

fn is_held(kind: Kind, object: &Value) -> bool {
    let has_finalizers = object["metadata"]["finalizers"].as_array().is_some_and(|finalizers| !finalizers.is_empty());
    has_finalizers || (kind == Kind::Pod && object["spec"]["nodeName"].is_string())
}
