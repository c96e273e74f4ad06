//! What the clients of a seed share.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use highbar_hal::Clock;
use highbar_sim::{Random, Simulator};

use crate::clients::records::Records;
use crate::model::{Draft, Id, Model};
use crate::plan::{CORRELATIONS, GROUPS, Plan};
use crate::tools::Backup;
use crate::{Body, Tally, scale};

pub struct World {
    pub simulator: Rc<Simulator>,
    pub plan: Plan,
    model: RefCell<Model>,
    /// Half of the seeds change the table.
    pub changes_table: bool,
    pub records: RefCell<Records>,
    pub tally: RefCell<Tally>,
    /// One that was taken in this life.
    pub backup: Cell<Option<Backup>>,
    /// The bytes and messages that may still be put in this life.
    allowance: Cell<(u64, u64)>,
}

impl World {
    pub fn new(simulator: Rc<Simulator>, plan: Plan, changes_table: bool) -> Rc<Self> {
        let model = RefCell::new(Model::new(simulator.clone(), &plan));
        let (records, tally, backup, allowance) = Default::default();
        Rc::new(Self { simulator, plan, model, changes_table, records, tally, backup, allowance })
    }

    pub fn model(&self) -> RefMut<'_, Model> {
        self.model.borrow_mut()
    }

    pub fn count(&self, what: &'static str) {
        self.add(what, 1);
    }

    pub fn add(&self, what: &'static str, count: u64) {
        self.tally.borrow_mut().add(what, count);
    }

    /// Counts it if the volume has a deep index in a pool of many pages.
    pub fn count_at_scale(&self, what: &'static str) {
        self.add(what, (!scale::deep_queues(&self.simulator).is_empty()).into());
    }

    pub fn renew_allowance(&self) {
        self.allowance.set((self.plan.life_bytes, self.plan.life_messages));
    }

    /// Invents a message, unless this life has had enough.
    pub fn draft(&self, queue: usize, random: &mut Random) -> Option<Id> {
        self.draft_at_least(0, queue, random)
    }

    pub fn draft_at_least(&self, bytes: usize, queue: usize, random: &mut Random) -> Option<Id> {
        let plan = &self.plan;
        let data_bytes = plan.data_bytes(random).max(bytes);
        let (bytes, messages) = Some(self.allowance.get()).filter(|(bytes, _)| *bytes > 0)?;
        self.allowance.set((bytes.saturating_sub(data_bytes as u64), messages.checked_sub(1)?));
        let expires = random.percent(plan.expiring_percent) && data_bytes >= Body::NAMED_BYTES_MIN;
        Some(
            self.model().draft(Draft {
                queue,
                data_bytes,
                persistent: random.percent(plan.persistent_percent),
                priority: random.pick(&plan.priorities),
                correlation: random
                    .percent(plan.correlated_percent)
                    .then(|| random.skewed(0..=u64::from(CORRELATIONS) - 1) as u8),
                group: random
                    .percent(plan.grouped_percent)
                    .then(|| random.below(GROUPS.into()) as u8),
                due_ms: random
                    .percent(plan.delayed_percent)
                    .then(|| self.simulator.wall_ms() + plan.delay_ms(queue, random)),
                time_to_live_ms: expires.then(|| random.skewed(1..=20_000)),
            }),
        )
    }
}
