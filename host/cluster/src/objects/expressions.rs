//! CEL in a class's `kubelet`: maxPods and reservations that are worked out for each instance type.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use cel::{Context, Program};
use plimsoll_model::{Catalog, Hardware, KubeletOverrides, Resources, names};
use plimsoll_userdata::KubeletConfig;
use serde_json::Value;

/// With no lists either, this bounds the work that one can take.
const MAX_BYTES: usize = 512;
const RESERVATIONS: [&str; 2] = ["kubeReserved", "systemReserved"];

pub type ByType = Arc<BTreeMap<String, KubeletOverrides>>;
/// A catalog, and what the expressions give for it.
type Evaluated = (Arc<Catalog>, Result<ByType, String>);

#[derive(Clone, Debug, Default)]
pub struct Expressions {
    /// That of maxPods comes first, since the others see its result.
    all: Vec<Expression>,
    last: Arc<Mutex<Option<Evaluated>>>,
}

#[derive(Clone, Debug)]
struct Expression {
    /// One of `RESERVATIONS` and a resource, or `None` for maxPods.
    field: Option<(&'static str, String)>,
    program: Arc<Program>,
}

impl Expressions {
    /// Takes them out of the configuration. An error starts with the path of the field at fault.
    pub(super) fn take(config: &mut KubeletConfig) -> Result<Self, String> {
        let mut written = Vec::new();
        if let Some(Value::String(text)) = config.get("maxPods").cloned() {
            config.remove("maxPods");
            written.push((None, text));
        }
        for list in RESERVATIONS {
            if let Some(Value::Object(amounts)) = config.get_mut(list) {
                amounts.retain(|resource, amount| {
                    let text = amount.as_str().filter(|text| Resources::parse_amount(resource, text).is_err());
                    written.extend(text.map(|text| (Some((list, resource.clone())), text.to_owned())));
                    text.is_none()
                });
            }
        }
        let compile =
            |(field, text): (Option<(&'static str, String)>, String)| match super::program::compile(&text, MAX_BYTES)
                .filter(|_| !text.contains(['[', '{']))
            {
                Some(program) => Ok(Expression { field, program }),
                None => Err(format!(
                    "{}: \"{text:.60}\" is neither an amount nor a short expression with no list or map",
                    path(&field)
                )),
            };
        let expressions =
            Self { all: written.into_iter().map(compile).collect::<Result<_, _>>()?, last: Arc::default() };
        let sample = Hardware {
            name: "m5.4xlarge".into(),
            vcpus: 16,
            memory_mib: 65_536,
            network_interfaces: 8,
            addresses_per_interface: 30,
            ..Hardware::default()
        };
        if !expressions.is_empty() {
            expressions.evaluate(&KubeletOverrides::default(), &sample, &functions())?;
        }
        Ok(expressions)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// `fixed` are the class's other values.
    pub fn by_type(&self, fixed: &KubeletOverrides, catalog: &Arc<Catalog>) -> Result<ByType, String> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|(known, _)| !Arc::ptr_eq(known, catalog));
        let evaluate = || {
            let functions = functions();
            let each = catalog
                .types()
                .iter()
                .map(|kind| Ok((kind.name().into(), self.evaluate(fixed, &kind.hardware, &functions)?)));
            (catalog.clone(), each.collect::<Result<_, String>>().map(Arc::new))
        };
        last.get_or_insert_with(evaluate).1.clone()
    }

    fn evaluate(
        &self,
        fixed: &KubeletOverrides,
        hardware: &Hardware,
        functions: &Context,
    ) -> Result<KubeletOverrides, String> {
        let (mut values, mut context) = (fixed.clone(), functions.new_inner_scope());
        let (enis, per_eni) = (i64::from(hardware.network_interfaces), i64::from(hardware.addresses_per_interface));
        context.add_variable_from_value("instance_type", hardware.name.clone());
        for (name, value) in [
            ("vcpus", hardware.vcpus.into()),
            ("memory_mib", hardware.memory_mib as i64),
            ("default_enis", enis),
            ("ips_per_eni", per_eni),
        ] {
            context.add_variable_from_value(name, value);
        }
        for Expression { field, program } in &self.all {
            context.add_variable_from_value(
                "max_pods",
                values.max_pods.filter(|_| field.is_some()).map_or(enis * (per_eni - 1) + 2, i64::from),
            );
            let fault = |why: String| format!("{}: for {} {why}", path(field), hardware.name);
            let number = match program.execute(&context).map_err(|error| fault(format!("it fails: {error}")))? {
                cel::Value::Int(number) => number as f64,
                cel::Value::UInt(number) => number as f64,
                cel::Value::Float(number) => number,
                _ => return Err(fault("it gives no number".into())),
            };
            if !(0.0..=f64::from(u32::MAX)).contains(&number) {
                return Err(fault(format!("it gives {number}")));
            }
            let Some((list, resource)) = field else {
                values.max_pods = Some(number as u32).filter(|&pods| pods > 0);
                continue;
            };
            let amount = match resource.as_str() {
                names::CPU => (number as u64).next_multiple_of(10),
                names::MEMORY => (number as u64).next_multiple_of(16) << 20,
                names::DISK => (number as u64) << 30,
                _ => return Err(format!("{}: only cpu, memory and ephemeral-storage take an expression", path(field))),
            };
            let reserved =
                if *list == RESERVATIONS[0] { &mut values.kube_reserved } else { &mut values.system_reserved };
            reserved.0.insert(resource.clone(), (amount as i64).min(plimsoll_model::quantity::LARGEST));
        }
        Ok(values)
    }
}

fn functions() -> Context<'static, 'static> {
    let mut context = Context::default();
    // The names are free, so neither can fail.
    let _ = (context.add_function("min", cel::functions::min), context.add_function("max", cel::functions::max));
    context
}

fn path(field: &Option<(&str, String)>) -> String {
    field.as_ref().map_or("spec.kubelet.maxPods".into(), |(list, resource)| format!("spec.kubelet.{list}.{resource}"))
}
