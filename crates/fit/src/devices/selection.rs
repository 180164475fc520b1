//! Says which devices suit a request, whatever is allocated: by selectors, capacity and taints.

use super::capacity::amounts_taken;
use super::pools::{Pool, PoolDevice};
use super::selectors::{SelectorFault, SelectorId, Selectors};
use super::usage::PoolUsage;
use bellows_model::{DeviceAlternative, DeviceClass, DeviceCount, DeviceTaintRule, Snapshot, Str, Table};
use rustc_hash::FxHashMap;

/// One distinct combination of class, selectors, tolerations and capacity requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CriteriaId(usize);

/// How one device measures against some criteria.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Suits,
    /// It would suit but for a taint. A request for all devices then fails, where it would skip a `Rejected` one.
    Tainted,
    Rejected,
    Fault(SelectorFault),
}

#[derive(Debug)]
struct Criteria {
    /// The class's, and then the request's.
    selectors: Vec<SelectorId>,
    request: DeviceAlternative,
    /// By [`PoolUsage::pool_number`], and then by position in the pool.
    verdicts: Vec<Option<Box<[Verdict]>>>,
    /// The published devices on which a selector fails. `None` until they have been counted.
    faults: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Selection {
    pub selectors: Selectors,
    classes: Table<Str, DeviceClass>,
    taint_rules: Table<Str, DeviceTaintRule>,
    /// The error says why no device can be allocated under those criteria.
    ids: FxHashMap<DeviceAlternative, Result<CriteriaId, String>>,
    criteria: Vec<Criteria>,
}

impl Selection {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self {
            selectors: Selectors::default(),
            classes: snapshot.device_classes.clone(),
            taint_rules: snapshot.device_taint_rules.clone(),
            ids: FxHashMap::default(),
            criteria: Vec::new(),
        }
    }

    pub fn criteria_of(&mut self, alternative: &DeviceAlternative) -> Result<CriteriaId, String> {
        let request = DeviceAlternative {
            name: Str::default(),
            count: DeviceCount::default(),
            admin_access: false,
            ..alternative.clone()
        };
        if let Some(known) = self.ids.get(&request) {
            return known.clone();
        }
        let id = self.compile(Some(&request.class), &request.selectors).map(|selectors| {
            self.criteria.push(Criteria { selectors, request: request.clone(), verdicts: Vec::new(), faults: None });
            CriteriaId(self.criteria.len() - 1)
        });
        self.ids.insert(request, id.clone());
        id
    }

    fn compile(&mut self, class: Option<&Str>, own: &[Str]) -> Result<Vec<SelectorId>, String> {
        let of_class: &[Str] = match class {
            Some(name) => {
                &self.classes.get(name).ok_or_else(|| format!("device class {name} does not exist"))?.selectors
            }
            None => &[],
        };
        let mut ids = Vec::new();
        for text in of_class.iter().chain(own) {
            ids.push(self.selectors.compile(text).map_err(|fault| self.selectors.describe(fault).to_owned())?);
        }
        Ok(ids)
    }

    /// Works out the verdicts on a pool's devices, unless that has been done.
    #[inline]
    pub fn judge(&mut self, id: CriteriaId, usage: &PoolUsage) {
        if !matches!(self.criteria[id.0].verdicts.get(usage.pool_number), Some(Some(_))) {
            self.judge_anew(id, usage);
        }
    }

    fn judge_anew(&mut self, id: CriteriaId, usage: &PoolUsage) {
        let verdicts = usage.pool.devices.iter().map(|device| self.judge_device(id, &usage.pool, device)).collect();
        let by_pool = &mut self.criteria[id.0].verdicts;
        if by_pool.len() <= usage.pool_number {
            by_pool.resize(usage.pool_number + 1, None);
        }
        by_pool[usage.pool_number] = Some(verdicts);
    }

    /// By position in the pool. [`Self::judge`] has to have been called.
    #[inline]
    pub fn verdicts(&self, id: CriteriaId, usage: &PoolUsage) -> &[Verdict] {
        self.criteria[id.0].verdicts[usage.pool_number].as_deref().unwrap_or_default()
    }

    /// Whether a selector fails on any device of the snapshot's pools.
    pub fn has_fault(&mut self, id: CriteriaId, published: &[PoolUsage]) -> bool {
        if self.criteria[id.0].faults.is_none() {
            let mut faults = 0;
            for usage in published {
                self.judge(id, usage);
                faults +=
                    self.verdicts(id, usage).iter().filter(|verdict| matches!(verdict, Verdict::Fault(_))).count();
            }
            self.criteria[id.0].faults = Some(faults);
        }
        self.criteria[id.0].faults != Some(0)
    }

    fn judge_device(&mut self, id: CriteriaId, pool: &Pool, device: &PoolDevice) -> Verdict {
        let criteria = &self.criteria[id.0];
        match self.selectors.match_all(&criteria.selectors, &pool.driver, device) {
            Ok(true) => {}
            Ok(false) => return Verdict::Rejected,
            Err(fault) => return Verdict::Fault(fault),
        }
        if amounts_taken(device.device(), &criteria.request.capacity).is_none() {
            return Verdict::Rejected;
        }
        if device.device().taints.iter().any(|taint| taint.is_not_tolerated_by(&criteria.request.tolerations)) {
            return Verdict::Tainted;
        }
        for rule in self.taint_rules.clone().values() {
            let tolerations = &self.criteria[id.0].request.tolerations;
            if rule.taint.is_not_tolerated_by(tolerations) && self.is_tainted_by(rule, pool, device) {
                return Verdict::Tainted;
            }
        }
        Verdict::Suits
    }

    /// As in the scheduler, a rule whose class is missing or whose selector fails taints nothing. One that only Bellows
    /// cannot evaluate taints every device that it might, so that no pod is evicted for those.
    fn is_tainted_by(&mut self, rule: &DeviceTaintRule, pool: &Pool, device: &PoolDevice) -> bool {
        let allows = |wanted: &Option<Str>, actual: &Str| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        if !(allows(&rule.driver, &pool.driver)
            && allows(&rule.pool, &pool.name)
            && allows(&rule.device, &device.device().name))
        {
            return false;
        }
        if rule.class.as_ref().is_some_and(|class| !self.classes.contains_key(class)) {
            return false;
        }
        let Ok(selectors) = self.compile(rule.class.as_ref(), &rule.selectors) else { return true };
        match self.selectors.match_all(&selectors, &pool.driver, device) {
            Ok(matches) => matches,
            Err(fault) => !fault.is_scheduler_error,
        }
    }
}
