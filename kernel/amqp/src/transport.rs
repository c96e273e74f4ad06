//! The performatives: part 2 of the standard.

use core::ops::RangeInclusive;

use crate::{DeliveryState, Map, Source, Symbol, Symbols, TargetKind};

restricted! {
    Role(bool) {
        #[default]
        Sender = false,
        Receiver = true,
    }
    SenderSettleMode(u8) {
        Unsettled = 0,
        Settled = 1,
        #[default]
        Mixed = 2,
    }
    ReceiverSettleMode(u8) {
        #[default]
        First = 0,
        Second = 1,
    }
}

choice! {
    Performative {
        Transfer(Transfer<'a>),
        Disposition(Disposition<'a>),
        Flow(Flow<'a>),
        Open(Open<'a>),
        Begin(Begin<'a>),
        Attach(Attach<'a>),
        Detach(Detach<'a>),
        End(End<'a>),
        Close(Close<'a>),
    }
}

composite! {
    Open<'a> = 0x10 "open" {
        container_id: &'a str,
        hostname: Option<&'a str>,
        max_frame_size: u32 = u32::MAX,
        channel_max: u16 = u16::MAX,
        /// Zero means that there is none.
        idle_time_out_ms: u32 = 0,
        outgoing_locales: Symbols<'a>,
        incoming_locales: Symbols<'a>,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Option<Map<'a>>,
    }
    Begin<'a> = 0x11 "begin" {
        remote_channel: Option<u16>,
        next_outgoing_id: u32,
        incoming_window: u32,
        outgoing_window: u32,
        handle_max: u32 = u32::MAX,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Option<Map<'a>>,
    }
    Attach<'a> = 0x12 "attach" {
        name: &'a str,
        handle: u32,
        role: Role,
        snd_settle_mode: SenderSettleMode = SenderSettleMode::Mixed,
        rcv_settle_mode: ReceiverSettleMode = ReceiverSettleMode::First,
        source: Option<Source<'a>>,
        target: Option<TargetKind<'a>>,
        unsettled: Option<Map<'a>>,
        incomplete_unsettled: bool = false,
        initial_delivery_count: Option<u32>,
        /// Zero means that there is no limit.
        max_message_size: u64 = 0,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Option<Map<'a>>,
    }
    Flow<'a> = 0x13 "flow" {
        next_incoming_id: Option<u32>,
        incoming_window: u32,
        next_outgoing_id: u32,
        outgoing_window: u32,
        handle: Option<u32>,
        delivery_count: Option<u32>,
        link_credit: Option<u32>,
        available: Option<u32>,
        drain: bool = false,
        echo: bool = false,
        properties: Option<Map<'a>>,
    }
    Transfer<'a> = 0x14 "transfer" {
        handle: u32,
        delivery_id: Option<u32>,
        delivery_tag: Option<&'a [u8]>,
        message_format: Option<u32>,
        settled: bool = false,
        more: bool = false,
        rcv_settle_mode: Option<ReceiverSettleMode>,
        state: Option<DeliveryState<'a>>,
        resume: bool = false,
        aborted: bool = false,
        batchable: bool = false,
    }
    Disposition<'a> = 0x15 "disposition" {
        role: Role,
        first: u32,
        last: Option<u32>,
        settled: bool = false,
        state: Option<DeliveryState<'a>>,
        batchable: bool = false,
    }
    Detach<'a> = 0x16 "detach" {
        handle: u32,
        closed: bool = false,
        error: Option<Error<'a>>,
    }
    End<'a> = 0x17 "end" {
        error: Option<Error<'a>>,
    }
    Close<'a> = 0x18 "close" {
        error: Option<Error<'a>>,
    }
    Error<'a> = 0x1d "error" {
        condition: Symbol<'a>,
        description: Option<&'a str>,
        info: Option<Map<'a>>,
    }
}

impl<'a> Error<'a> {
    pub fn new(condition: &'a str, description: &'a str) -> Self {
        Self { condition: Symbol(condition), description: Some(description), info: None }
    }
}

impl Flow<'_> {
    /// How many transfers the sender of this flow still has room for. Ours began at zero.
    pub fn window_left(&self, next_outgoing_id: u32) -> u32 {
        let in_flight = next_outgoing_id.wrapping_sub(self.next_incoming_id.unwrap_or(0));
        self.incoming_window.saturating_sub(in_flight)
    }

    /// The credit that this flow leaves a sender whose count began at zero, if it gives any.
    pub fn credit_left(&self, delivery_count: u32) -> Option<u32> {
        let in_flight = delivery_count.wrapping_sub(self.delivery_count.unwrap_or(0));
        Some(self.link_credit?.saturating_sub(in_flight))
    }
}

impl Disposition<'_> {
    /// The delivery IDs covered: one range, or two if they wrap round.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u32>> + use<> {
        let (first, last) = (self.first, self.last.unwrap_or(self.first));
        let ranges = match last.wrapping_sub(first).cast_signed() {
            // In serial arithmetic, `last` comes before `first`.
            ..0 => [None, None],
            _ if first <= last => [Some(first..=last), None],
            _ => [Some(first..=u32::MAX), Some(0..=last)],
        };
        ranges.into_iter().flatten()
    }
}
