//! `image-choice`: which image a pool launches and drifts to.

use plimsoll_model::policy::{Blocked, Hook, ImageUse};
use plimsoll_model::{self as host, NodePool, Time};

use super::wit::image_choice::{Image, Request};
use super::{Call, a_selection};
use crate::Session;
use crate::sample::{self, Sample};
use crate::wire::{architecture, seconds};

pub fn ask(session: &mut Session, pool: &NodePool, images: &[ImageUse]) -> Result<usize, Blocked> {
    let newest = images.first().map(|each| each.image.id.clone()).unwrap_or_default();
    let id = session.ask_or(pool, &session.prepare(pool, request(&pool.name, session.now, images)), newest)?;
    Ok(images.iter().position(|each| each.image.id == id).unwrap_or(0))
}

impl Call for Request {
    const HOOK: Hook = Hook::ImageChoice;
    const FUNCTION: &'static str = "choose";
    type Answer = String;

    has_extra!();

    fn items(&self) -> usize {
        self.images.len()
    }

    fn validate(&self, answer: &String) -> Result<(), String> {
        a_selection(self.images.iter().map(|image| &image.id), [answer].into_iter())
    }

    fn trial(_: &Sample) -> Self {
        let image = &host::Image { id: "ami-trial".into(), created: Some(Time(0)), ..host::Image::default() };
        request(sample::POOL, Time(0), &[ImageUse { image, pool_nodes: 0, class_nodes: 0 }])
    }
}

fn request(pool: &str, now: Time, images: &[ImageUse]) -> Request {
    let image = |&ImageUse { image, pool_nodes, class_nodes }: &ImageUse| Image {
        id: image.id.clone(),
        name: image.name.clone(),
        age_seconds: image.created.map(|created| now.since(created).as_secs()),
        deprecated: image.is_deprecated,
        selected: !image.is_superseded,
        pool_nodes,
        class_nodes,
        extra: Vec::new(),
    };
    Request {
        pool: pool.into(),
        now: seconds(now),
        architecture: architecture(images.first().map(|each| each.image.architecture).unwrap_or_default()),
        images: images.iter().map(image).collect(),
        extra: Vec::new(),
    }
}
