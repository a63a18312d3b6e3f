/** @type {(ctx: Context, policyOf: (agent: Agent | undefined) => unknown) => Promise<Confinement>} */
export const confine = async () => ({ offers: () => true, stop: async () => {} });
