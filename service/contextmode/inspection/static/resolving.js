// Settle a fact on a value that a person chose or typed.

import { get, post } from "./api.js";

export async function settle(about, value) {
  await post("v1/facts/resolve", { ...about, value });
  const { facts: [winner] } = await get("v1/facts", about);
  if (winner?.kind === "claim" && winner.value !== value) {
    throw new Error(`Recorded, but the value from ${winner.source} still holds, since a rule beats everything. Retract it first.`);
  }
}

/** A number or a boolean stays one, if what was typed is one too. */
export function typed(text, old) {
  if (typeof old === "number" && text.trim() && Number.isFinite(Number(text))) return Number(text);
  return typeof old === "boolean" && ["true", "false"].includes(text) ? text === "true" : text;
}
