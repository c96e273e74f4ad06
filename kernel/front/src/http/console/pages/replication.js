import { action } from "../actions.js";
import { element as h } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { badge, bar, card, facts, pageHeading } from "../parts.js";

/** @typedef {import("../api.js").Row} Row */

const LOSES = "After a split, the loser's own messages are then discarded: export them first with highbar unload or backup.";

/** What HA and DR both show. @param {Row} status */
function progress({ OUTOFSYNC, SYNCPCT, SYNCLEFT, SPLITHERE, SPLITTHERE, CAUSE }) {
  /** @type {[string, import("../dom.js").Child][]} */
  const pairs = [["Out of sync", bytes(OUTOFSYNC)]];
  if (typeof SYNCPCT === "number") {
    const words = `${SYNCPCT}% done, ${duration(SYNCLEFT)} left`;
    pairs.push(["Synchronizing", [words, bar([{ colour: "green", value: SYNCPCT }], 100, words)]]);
  }
  if (typeof SPLITHERE === "number") {
    pairs.push(["Logged since the split", `${bytes(SPLITHERE)} here, ${bytes(SPLITTHERE)} there`]);
  }
  if (CAUSE) pairs.push(["Cause", String(CAUSE)]);
  return pairs;
}

/** @param {Row} ha */
const haCard = (ha) =>
  card("High availability", badge(ha.HASTATUS),
    facts([
      ["This machine", String(ha.HAROLE)],
      ["Partner", `${ha.PARTROLE}${ha.PARTADDR ? `, at ${ha.PARTADDR}` : ""}`],
      ["Mode", String(ha.HAMODE)],
      ["Preferred location", String(ha.PREFLOC)],
      ["Links", String(ha.LINKS)],
      ["Witness", String(ha.WITNESS)],
      ["Epoch", count(ha.EPOCH)],
      ...progress(ha),
    ]),
    h("div.buttons", {},
      ha.SUSPENDED === "YES"
        ? action("Resume", "RESUME HA")
        : action("Suspend", "SUSPEND HA", "If this machine is active, it hands over and its clients must reconnect. There is no standby until it is resumed."),
      ha.PREFLOC !== "Here" &&
        action("Prefer this machine", "SET HA PREFERRED(HERE)", "If the partner is active, it hands over and its clients must reconnect."),
      ha.PREFLOC !== "None" && action("Clear the preference", "SET HA PREFERRED(NONE)"),
      ha.HASTATUS !== "Normal" &&
        action("Make HA primary", "SET HA ROLE(PRIMARY)", `This machine takes over, or wins a split. Be sure that the partner is not serving clients. ${LOSES}`)));

/** @param {Row} dr */
const drCard = (dr) =>
  card("Disaster recovery", badge(dr.DRSTATUS),
    facts([["This site", String(dr.DRROLE)], ["Other site", String(dr.PEERS)], ...progress(dr)]),
    h("div.buttons", {},
      (dr.DRROLE !== "Primary" || dr.DRSTATUS === "Partitioned") &&
        action("Make DR primary", "SET DR ROLE(PRIMARY)", `This site serves clients, without what has not reached it. ${LOSES}`),
      dr.DRROLE === "Primary" &&
        action("Make DR secondary", "SET DR ROLE(SECONDARY)", `This site stops serving clients. ${LOSES}`)));

/** @type {(title: string, option: string) => Element} */
const absent = (title, option) =>
  card(title, null, h("p.empty", {}, `This queue manager was started without ${option}.`));

/** @param {import("../state.js").Summary} summary */
export const replicationPage = ({ ha, dr }) => [
  pageHeading("HA and DR"),
  ha ? haCard(ha) : absent("High availability", "--ha-peer"),
  dr ? drCard(dr) : absent("Disaster recovery", "--dr-peer"),
];
