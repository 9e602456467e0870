//! Reads one object, and tells ours from another controller's and from one that can't be read.

use std::sync::Arc;

use crate::Kind;
use crate::index::{Body, read};
use crate::objects::{self, Meta, Outline};

#[derive(Clone, Debug)]
pub struct Invalid {
    pub outline: Outline,
    /// Names the field.
    pub error: String,
}

/// An object that has been read, successfully or not.
#[derive(Debug)]
pub struct Decoded {
    pub kind: Kind,
    pub meta: Meta,
    pub(crate) content: Content,
}

#[derive(Debug)]
pub(crate) enum Content {
    Read(Body),
    /// With what can be read of it, if it is a pod.
    Invalid(Box<Invalid>, Option<Body>),
    Foreign(Box<Outline>),
}

impl Body {
    fn is_foreign(&self) -> bool {
        match self {
            Self::NodePool(pool) => pool.node.node_class_ref.is_foreign(),
            Self::NodeClaim(claim) => claim.spec.node_class_ref.is_foreign(),
            _ => false,
        }
    }
}

fn set_apart(kind: Kind, json: &str, error: String) -> (Meta, Content) {
    let outline = Outline::of(json);
    let meta = outline.meta.clone();
    if matches!(kind, Kind::NodePool | Kind::NodeClaim)
        && outline.class.as_ref().is_some_and(|class| class.is_foreign())
    {
        return (meta, Content::Foreign(outline.into()));
    }
    let pod = (kind == Kind::Pod).then(|| objects::Pod::salvage(json)).flatten();
    (meta, Content::Invalid(Invalid { outline, error }.into(), pod.map(|pod| Body::Pod(pod.into()))))
}

impl Decoded {
    pub fn from_json(kind: Kind, json: &str) -> Self {
        let (mut meta, content) = match read(kind, json) {
            Ok((meta, _)) if meta.name.is_empty() => set_apart(kind, json, "metadata.name: it is missing".into()),
            Ok((meta, body)) if body.is_foreign() => (meta, Content::Foreign(Outline::of(json).into())),
            Ok((meta, body)) => (meta, Content::Read(body)),
            Err(error) => set_apart(kind, json, error),
        };
        if !kind.is_namespaced() {
            meta.namespace.clear();
        }
        Self { kind, meta, content }
    }

    pub fn key(&self) -> Arc<str> {
        self.meta.key().into()
    }

    pub fn pod(&self) -> Option<&objects::Pod> {
        match &self.content {
            Content::Read(Body::Pod(pod)) | Content::Invalid(_, Some(Body::Pod(pod))) => Some(pod),
            _ => None,
        }
    }

    #[cfg(feature = "live")]
    pub(crate) fn shape_mut(&mut self) -> Option<&mut Arc<plimsoll_model::PodShape>> {
        if let Content::Read(Body::Pod(pod)) = &mut self.content { Some(&mut pod.shape) } else { None }
    }

    pub fn error(&self) -> Option<&str> {
        if let Content::Invalid(invalid, _) = &self.content { Some(&invalid.error) } else { None }
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.content, Content::Foreign(_))
    }
}
