//! Tells which nodes and instances are not Plimsoll's to act on, for lack of a claim that it can read.

use plimsoll_model::names;
use rustc_hash::FxHashSet;

use crate::objects::{Node, NodeClaim, Object, Outline, instance_id};
use crate::{Index, Kind};

pub struct Ownership<'a> {
    index: &'a Index,
    foreign: Claims<'a>,
    unreadable: Claims<'a>,
}

#[derive(Default)]
struct Claims<'a> {
    names: FxHashSet<&'a str>,
    instances: FxHashSet<&'a str>,
}

impl<'a> Claims<'a> {
    fn of(outlines: impl Iterator<Item = &'a Outline>) -> Self {
        let mut claims = Self::default();
        for claim in outlines {
            claims.names.insert(&claim.meta.name);
            claims.instances.extend(instance_id(&claim.provider_id));
        }
        claims
    }

    fn own(&self, node: &Object<Node>) -> bool {
        let mut owners = node.meta.owner_references.iter();
        instance_id(&node.provider_id).is_some_and(|instance| self.instances.contains(instance))
            || owners.any(|owner| owner.kind == Kind::NodeClaim.name() && self.names.contains(owner.name.as_str()))
    }
}

impl Index {
    pub fn ownership(&self) -> Ownership<'_> {
        let foreign = self.foreign.iter().filter(|((kind, _), _)| *kind == Kind::NodeClaim).map(|(_, claim)| claim);
        Ownership {
            index: self,
            foreign: Claims::of(foreign),
            unreadable: Claims::of(self.unreadable(Kind::NodeClaim)),
        }
    }

    pub fn unreadable(&self, kind: Kind) -> impl Iterator<Item = &Outline> {
        let from_kind = self.invalid.range((kind, "".into())..);
        from_kind.take_while(move |((of, _), _)| *of == kind).map(|(_, invalid)| &invalid.outline)
    }

    /// The claim's Node, if that can't be read. It may be running pods.
    pub fn unreadable_node(&self, claim: &NodeClaim) -> Option<&Outline> {
        self.unreadable(Kind::Node).find(|node| match node.provider_id.is_empty() {
            true => node.meta.name == claim.status.node_name,
            false => node.provider_id == claim.status.provider_id,
        })
    }
}

/// Each of these is asked of a node or an instance that no readable claim of ours has.
impl Ownership<'_> {
    pub fn is_foreign(&self, node: &Object<Node>) -> bool {
        let is_foreign_pool = |pool: &str| self.index.foreign.contains_key(&(Kind::NodePool, pool.into()));
        self.foreign.own(node) || node.meta.label(names::NODE_POOL).is_some_and(is_foreign_pool)
    }

    /// Whether it was ours and has lost its claim.
    pub fn is_orphan(&self, node: &Object<Node>) -> bool {
        let has_our_pool = node.meta.label(names::NODE_POOL).is_some_and(|pool| self.index.pools.contains_key(pool));
        (has_our_pool || node.meta.label(names::NODE_CLASS).is_some())
            && !self.is_foreign(node)
            && !self.unreadable.own(node)
    }

    /// `claim` is the name that the instance is tagged with.
    pub fn may_be_claimed(&self, instance: &str, claim: Option<&str>) -> bool {
        let has = |claims: &Claims| {
            claims.instances.contains(instance) || claim.is_some_and(|name| claims.names.contains(name))
        };
        has(&self.foreign) || has(&self.unreadable)
    }
}
